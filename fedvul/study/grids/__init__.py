"""A study runs grids of settings over several seeds, as its file describes them."""
