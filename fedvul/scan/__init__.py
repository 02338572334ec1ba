"""A scan turns a source tree into ranked findings. It loads torch only when it has to score with a model."""
