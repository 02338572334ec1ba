"""A site's journal keeps its private state and its answers, until the server has saved their round.

An answer is filed under the state and the message that it came from. So when a link drops, or either side restarts
and the message comes again, the answer is sent again and nothing is trained twice. When a restarted server asks for
something else, the site goes back to the state that the server's checkpoint knows of.
"""

import hashlib
import threading
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fedvul.core.codec import describe, encode
from fedvul.core.errors import InputError
from fedvul.core.storage import append_json_line, remove, write_bytes
from fedvul.core.validation import Record, Stored
from fedvul.runtime.deployment.facts import WHAT_REJOINING_LOSES
from fedvul.runtime.deployment.grpc.frames import Order
from fedvul.runtime.jobs import Done


class StateLost(InputError):
    """The journal lacks the state that the server's message builds on."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause}. {remedy}, or add --rejoin to `fedvul client`. {WHAT_REJOINING_LOSES}.")
        self.cause = cause


class _Step(Record):
    """A step holds the site's state after one message. `record` names a file by its hash."""

    session: str
    sequence: int
    committed: int
    record: str


class _Answer(Record):
    replies: str
    record: str
    content: Any
    committed: int


class _Manifest(Stored):
    run: str = ""
    identity: dict[str, Any] = {}
    steps: list[_Step] = []
    answers: dict[str, _Answer] = {}


class Journal:
    def __init__(self, folder: Path) -> None:
        self._folder, self._manifest = folder, folder / "journal.json"
        #: The parts of the server's latest messages lie here.
        self.downloads = folder / "downloads"
        saved = _Manifest.read(self._manifest) if self._manifest.exists() else _Manifest()
        self.run, self._steps, self._answers = saved.run, saved.steps, saved.answers
        #: The site started on this data and these agreed terms.
        self.identity = saved.identity
        #: This process has answered a message.
        self.has_answered = False

    def position(self) -> dict[str, Any]:
        """Returns the facts by which a server can tell that either party has been put back from a copy."""
        if not (steps := self._steps):
            return {}
        last = steps[-1]
        return {"session": last.session, "saved_round": last.committed, "has_private_state": bool(last.record)}

    def answer(self, order: Order, body: bytes, handle: Callable[[bytes], Done]) -> tuple[bytes, Any]:
        """Returns the encoded replies and their description. `handle` gets the record, unless the answer is on file."""
        if any(step.record and step.committed > order.resumed_from for step in self._of_other_sessions(order)):
            cause = f"The server has gone back to round {order.resumed_from}, and this site's state is from a later one"
            raise StateLost(cause, "Restore the server's latest outdir")
        steps = [step for step in self._steps if _stands(step, order)]
        record = steps[-1].record if steps else ""
        key = _sha256(f"{record} {order.sender} {order.receiver} {order.round} {_sha256(body)}".encode())
        if key in self._answers:
            entry = self._answers[key]
            blob = self._read(entry.replies)
        else:
            replies, renewed, _ = handle(self._read(record))
            blob = encode(replies)
            record = record if renewed is None else self._write(renewed)
            entry = _Answer(replies=self._write(blob), record=record, content=describe(replies), committed=0)
        taken = _Step(session=order.session, sequence=order.sequence, committed=order.committed, record=entry.record)
        settled = sum(step.committed < order.committed for step in steps)
        self._steps = [*steps[max(0, settled - 1) :], taken]
        self._answers = {key: old for key, old in self._answers.items() if old.committed >= order.committed}
        self._answers[key] = entry.model_copy(update={"committed": order.committed})
        self.run, self.has_answered = order.run, True
        self._save()
        return blob, entry.content

    def latest_record(self) -> bytes:
        return self._read(self._steps[-1].record if self._steps else "")

    def _of_other_sessions(self, order: Order) -> list[_Step]:
        return [step for step in self._steps if step.session != order.session]

    def _save(self) -> None:
        _Manifest(run=self.run, identity=self.identity, steps=self._steps, answers=self._answers).write(self._manifest)
        kept = {step.record for step in self._steps}
        kept |= {name for answer in self._answers.values() for name in (answer.record, answer.replies)}
        for path in self._folder.iterdir():
            if path not in (self._manifest, self.downloads) and path.stem not in kept:
                remove(path)

    def _write(self, blob: bytes) -> str:
        if not blob:
            return ""
        write_bytes(self._folder / f"{(name := _sha256(blob))}.safetensors", blob)
        return name

    def _read(self, name: str) -> bytes:
        if not name:
            return b""
        path = self._folder / f"{Path(name).name}.safetensors"
        if not path.is_file() or _sha256(blob := path.read_bytes()) != name:
            raise StateLost(f"{path} is missing or damaged", "Restore it from a copy")
        return blob


def _stands(step: _Step, order: Order) -> bool:
    """Says whether the server that sent `order` counts the step as taken."""
    if step.session == order.session:
        return step.sequence < order.sequence
    return step.committed < order.resumed_from


def _sha256(blob: bytes) -> str:
    return hashlib.sha256(blob).hexdigest()


class SentLog:
    def __init__(self, folder: Path, keep_bodies: bool) -> None:
        self.path, self._bodies = folder / "sent.jsonl", folder / "sent" if keep_bodies else None
        self._appending = threading.Lock()

    def note(self, to: str, header: Any, body: bytes = b"", content: Any = None, beside: Sequence[Any] = ()) -> None:
        line: dict[str, Any] = {"time": datetime.now(UTC).isoformat(), "to": to}
        line |= {type(record).__name__.lower(): vars(record) for record in (header, *beside)}
        if body:
            digest = _sha256(body)
            line |= {"bytes": len(body), "sha256": digest, "content": content}
            if self._bodies:
                write_bytes(self._bodies / f"{digest}.safetensors", body)
        with self._appending:
            append_json_line(self.path, line)
