"""Pretrained transformers serve as classifiers, on their stock forward pass or on a faster one over packed tokens."""
