"""Metrics are computed from counts, so that clients can add theirs up without sharing any example."""
