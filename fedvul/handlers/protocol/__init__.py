"""The round: its messages, its events, and each side's part in it."""
