"""Secure aggregation keeps each update from the server, which learns only their mean."""
