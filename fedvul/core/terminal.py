"""Rich draws on standard error through this one console. It is slow to import, so a quiet scan does without it."""

from rich.console import Console

console = Console(stderr=True, highlight=False)
