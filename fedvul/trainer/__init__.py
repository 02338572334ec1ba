"""The trainer runs local training as named hooks over one resident model. It knows nothing of federation."""
