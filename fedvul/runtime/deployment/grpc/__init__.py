"""gRPC carries a deployment's messages. Each site holds one stream open to the server."""
