"""Server and Client: event loops that own state. What they do with a message is up to their handlers."""
