"""Counts that clients can sum, and the figures that follow from them."""
