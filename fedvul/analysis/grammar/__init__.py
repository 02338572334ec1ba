"""A language that has a tree-sitter grammar is described by tables, and this package does the rest."""
