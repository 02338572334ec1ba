"""The synthetic corpus holds short C functions from ten fictional organisations, labelled by construction."""
