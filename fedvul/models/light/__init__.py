"""These models train on a CPU in seconds, and need no download."""
