"""Train a C/C++ vulnerability detector together, without sharing code."""

__version__ = "0.1.0"
