"""Flow facts are found by running each function on abstract values, in the one form that every language has."""
