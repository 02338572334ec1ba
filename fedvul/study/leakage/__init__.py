"""A leakage audit measures what a curious server or client could learn from the user's own simulation."""
