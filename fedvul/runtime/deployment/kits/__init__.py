"""A certificate authority gives each party a kit, which is its identity."""
