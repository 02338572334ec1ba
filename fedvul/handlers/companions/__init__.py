"""Methods that federate.method never lists: a key, a model or a PEFT scheme brings each into a run."""
