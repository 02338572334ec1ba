"""Mining turns the fix commits of a git repository into labelled functions."""
