"""Which lines of a function are the suspicious ones."""
