"""Each module here writes the findings of a scan in one format."""
