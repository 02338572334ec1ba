"""Local training as named hooks over one resident model. Nothing here knows of federation."""
