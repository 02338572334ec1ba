"""Networks and what feeds them: light baselines, transformers with their fast path, and PEFT schemes."""
