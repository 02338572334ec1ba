"""A task defines what is predicted: its labels, its loss, and how a model is judged."""
