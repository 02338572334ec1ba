"""Mining turns fix commits and patches into labelled functions."""
