"""Federated graph learning works on the nodes of one graph, on its links, or on sets of graphs."""

from fedvul.contrib import problems as plain_problems
from fedvul.contrib.graphs import fedsage, networks, planetoid, problems, splitters, triples, tu

__all__ = ["fedsage", "networks", "plain_problems", "planetoid", "problems", "splitters", "triples", "tu"]
