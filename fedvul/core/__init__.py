"""What every layer shares: messages, events, the codec, random streams, registries and errors."""
