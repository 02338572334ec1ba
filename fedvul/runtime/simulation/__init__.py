"""A simulation runs every client on this machine or on Ray, under one message queue."""
