"""This package holds what is particular to C and C++: tokens, statements, syntax and library names."""
