"""A training scheme decides which tensors of a pretrained model, or beside it, are trained and exchanged."""
