"""The inputs of these tasks are arrays of one shape: vectors and small images."""

from fedvul.contrib import problems
from fedvul.contrib.arrays import digits, femnist, networks, toy

__all__ = ["digits", "femnist", "networks", "problems", "toy"]
