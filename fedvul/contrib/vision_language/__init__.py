"""Clients fine-tune a vision-language model together, as in FedVLMBench."""

from fedvul.contrib.vision_language import data, model, problem

__all__ = ["data", "model", "problem"]
