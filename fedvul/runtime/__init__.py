"""Where workers run: the communicator, worker processes, checkpoints and the run folder."""
