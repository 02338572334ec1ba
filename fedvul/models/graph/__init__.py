"""The graph networks belong here. They import torch-geometric and DGL only where needed, since that is slow."""
