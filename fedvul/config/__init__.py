"""The edge: YAML and overrides in, frozen typed settings out."""
