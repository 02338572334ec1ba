"""Handlers give the workers their behaviour: the round protocol, and a folder for each family of methods."""
