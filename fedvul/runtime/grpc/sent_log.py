"""`sent.jsonl`: a line for every parcel, written before it leaves the site."""

import hashlib
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fedvul.core.storage import append_json_line, write_bytes


class SentLog:
    def __init__(self, folder: Path, keep_bodies: bool) -> None:
        self.path, self._bodies = folder / "sent.jsonl", folder / "sent" if keep_bodies else None

    def note(self, to: str, header: Any, body: bytes = b"", content: Any = None) -> None:
        line = {"time": datetime.now(UTC).isoformat(), "to": to, type(header).__name__.lower(): vars(header)}
        if body:
            digest = hashlib.sha256(body).hexdigest()
            line |= {"bytes": len(body), "sha256": digest, "content": content}
            if self._bodies:
                write_bytes(self._bodies / f"{digest}.safetensors", body)
        append_json_line(self.path, line)
