"""`Server` and `Client` hold a party's state, and pass each message that they receive to their handlers."""
