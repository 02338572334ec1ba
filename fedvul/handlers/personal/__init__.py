"""Under the methods of this package, each client ends with a model of its own."""
