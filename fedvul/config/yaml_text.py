"""YAML with every scalar left as text, for the declared types to interpret."""

import re
from pathlib import Path
from typing import Any

import yaml

from fedvul.analysis.sources import source_text
from fedvul.core.errors import InputError, first_line

MAX_BYTES = 4 << 20
#: Text copied from a web page has no-break spaces where YAML needs plain ones.
_PASTED_SPACES = re.compile(r"^[ \xa0-]+|:\xa0+", re.MULTILINE)


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    yaml_constructors = yaml.SafeLoader.yaml_constructors | {
        f"tag:yaml.org,2002:{tag}": yaml.SafeLoader.construct_yaml_str for tag in ("bool", "int", "float", "timestamp")
    }

    def compose_mapping_node(self, anchor: Any) -> Any:
        """PyYAML lets a repeated key replace the first, which silently drops a whole section."""
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} appears twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return node


def parse_yaml(text: str, where: object) -> Any:
    try:
        documents = [document for document in yaml.load_all(text, _Loader) if document is not None]
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{where}{line}: {error.problem}. Correct the YAML there.") from error
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"{where} is not readable as YAML: {first_line(error)}.") from error
    if len(documents) > 1:
        raise InputError(f"{where} holds {len(documents)} YAML documents. Keep one.")
    return documents[0] if documents else None


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the config file {path}: {error.strerror}. Check the path.") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES >> 20} MiB, which no config is. Check the path.")
    text = source_text(content)
    tree = parse_yaml(_PASTED_SPACES.sub(lambda spaces: spaces[0].replace("\xa0", " "), text), path)
    if not isinstance(tree, dict):
        raise InputError(f"{path} must hold keys with values, such as `seed: 1`.")
    return tree
