"""C and C++ source text to functions, tokens, control and data flow, slices and graphs. Needs no torch."""
