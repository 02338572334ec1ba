"""The synthetic corpus: short C functions from ten fictional organisations, labelled by construction."""
