"""This package reads, audits and splits data, deals it to clients and computes its features."""
