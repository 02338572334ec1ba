# no_numbers.py: data.representation no_numbers
"""A representation turns code into a model's input. Cached features are rebuilt when this file changes."""

import re

import fedvul


@fedvul.register_representation("no_numbers")
class NoNumbers(fedvul.Representation):
    """The text with every number replaced by 0."""

    def render(self, code: str) -> str:
        return re.sub(r"\b\d\w*", "0", code)
