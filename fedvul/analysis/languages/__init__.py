"""Each language is one module or folder, which `register_language` finds."""
