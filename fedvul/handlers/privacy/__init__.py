"""These methods limit what an update gives away, by clipping, noise or pruning. Ledgers record what is spent."""
