"""What the framework itself costs, where a task is next to no work."""
