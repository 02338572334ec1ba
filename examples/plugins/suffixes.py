# suffixes.py: data.type suffixes data.root functions
"""A reader yields a `Sample` for each function in its files."""

import fedvul


@fedvul.register_reader("suffixes")
class Suffixes(fedvul.Reader):
    """Reads one function from each file, and takes its label from the ending .bad or .good."""

    def detect(self, source):
        return any(file.name.endswith(".bad") for file in source.files)

    def read(self, source):
        for file in source.files:
            yield fedvul.Sample(file.read_text(), int(file.name.endswith(".bad")), file=file.name)
