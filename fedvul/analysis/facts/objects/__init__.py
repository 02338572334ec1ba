"""Languages without pointers compute with texts and objects. Their flaws are injections."""
