"""Each light model has its options, its encoder and its forward pass here in NumPy, so that a scan needs no torch."""
