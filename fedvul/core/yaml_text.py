"""YAML is parsed with every scalar left as text, for the declared types to interpret."""

from typing import Any

import yaml

from fedvul.core.errors import InputError, first_line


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


def parse_own_yaml(text: str) -> Any:
    """Reads a file of fedvul's own, which needs no checks, with the parser in C. Even `null` stays text."""
    return yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))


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
