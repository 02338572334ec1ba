"""C and C++ source text to tokens and functions. Needs no torch."""
