"""This package turns YAML files and overrides into frozen, typed settings, and refuses what makes no sense."""
