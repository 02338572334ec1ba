"""Known fixes are read as pairs, turned into signatures, and matched against code."""
