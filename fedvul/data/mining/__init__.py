"""Labelled functions from the fix commits of a git repository."""
