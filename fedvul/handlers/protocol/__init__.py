"""The round protocol consists of its messages, its events, and the server's and the clients' parts in it."""
