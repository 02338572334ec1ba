"""The runtime assembles an experiment from a config and runs it, as a simulation or as a deployment."""
