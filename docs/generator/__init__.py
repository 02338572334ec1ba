"""`make reference` runs this package to write keys.md, commands.md and api.md from the code."""
