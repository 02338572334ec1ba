"""This package ranks the lines of a function by how suspicious they are."""
