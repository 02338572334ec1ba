"""This package turns source code into functions, tokens, flow facts, slices and graphs, without torch."""
