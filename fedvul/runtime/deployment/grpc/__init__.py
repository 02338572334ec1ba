"""The communicator of a deployment: each site holds one stream open to the server."""
