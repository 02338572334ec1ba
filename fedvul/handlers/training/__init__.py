"""These methods change how a client trains, and join a run through a key or a model."""
