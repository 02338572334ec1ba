"""What is predicted: labels, losses and how a model is judged."""
