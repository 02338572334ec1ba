"""This package turns C and C++ into functions, tokens, flow, slices and graphs, without torch."""
