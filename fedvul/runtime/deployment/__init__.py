"""A deployment runs the server and each site as processes of their own, over gRPC."""
