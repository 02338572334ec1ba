"""Every layer shares these parts: messages, events, plug-ins, errors, storage, the cache and the process pool."""
