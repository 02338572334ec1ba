"""Carrying out a config: a simulation, a deployment's server, one of its sites, or a rehearsal of both."""

from fedvul.runs.lifecycle import Result, resume, run

__all__ = ["Result", "resume", "run"]
