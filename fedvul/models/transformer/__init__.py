"""Pretrained transformers as classifiers, on the stock forward pass or on packed tokens."""
