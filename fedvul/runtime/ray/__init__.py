"""The pool of a simulation on a Ray cluster."""
