"""A site's `sent.jsonl` is also the record of what it has done. It grows with every round, so it is streamed."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fedvul.core.errors import InputError


def sent_lines(path: Path) -> Iterator[dict[str, Any]]:
    """Passes over each half line that a crash has left. Its message never left, since the line comes first."""
    try:
        with path.open("rb") as file:
            for line in file:
                try:
                    record = json.loads(line)
                except (ValueError, RecursionError):
                    continue
                if isinstance(record, dict):
                    yield record
    except FileNotFoundError:
        return
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Make it readable, or move it away.") from error


def sent_messages(path: Path) -> Iterator[dict[str, Any]]:
    return (entry["message"] for line in sent_lines(path) for entry in line.get("content") or ())


def own_rounds(path: Path) -> tuple[int, set[int]]:
    """Returns the last round in which a site has answered, and those in which it has sent an update."""
    last, trained = 0, set()
    for message in sent_messages(path):
        last = max(last, message["round"])
        if "update" in message["payload"]:
            trained.add(message["round"])
    return last, trained
