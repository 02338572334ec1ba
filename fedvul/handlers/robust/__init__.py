"""These methods aggregate in ways that withstand faulty clients, or simulate such clients to try them on."""
