"""Limiting what an update gives away: clipping, noise, pruning, and each site's ledger of what it has spent."""
