"""The round protocol, and one module for each federated method."""
