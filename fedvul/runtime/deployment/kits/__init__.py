"""Identities: a certificate authority, and the kit that each party runs from."""
