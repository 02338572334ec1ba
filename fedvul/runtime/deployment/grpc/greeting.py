"""Each end opens a stream with a greeting, which says what it can do and who it is.

A greeting is JSON in the stream's gRPC metadata, because a peer that knows nothing of it ignores it there. Such a peer
sends none, and so has no features and no facts. A feature is used only if both ends name it.

- A site sends `Dialer.features` and `Dialer.facts`. The server's guards, `Admission.guards`, find them in
  `Stream.greeting`, and so does whoever holds the site's session later.
- The server sends `Admission.features` and `Admission.facts`, with a refusal too. The site finds them in
  `Dialer.server`, and each of `Dialer.on_welcome` is called with them when the site has been admitted.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from fedvul.core.errors import Refused
from fedvul.runtime.deployment.grpc.frames import parse_record

#: Both ends send beats, which carry receipts and notes, and offer a large body before they send it.
RESUME = "resume"
_KEY, _MOST_BYTES = "fedvul-greeting", 4096
_BEATS = (0.1, 86_400.0)


@dataclass(frozen=True)
class Greeting:
    """The facts are a peer's own words, of any JSON type, so whoever reads one checks it."""

    features: list[str] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    heartbeat: float = _BEATS[1]

    @classmethod
    def among(cls, metadata: Iterable[tuple[str, Any]] | None) -> "Greeting":
        text = dict(metadata or ()).get(_KEY, "{}")
        if len(text) > _MOST_BYTES:
            raise Refused(f"its greeting is longer than {_MOST_BYTES:,} bytes")
        return parse_record(cls, text.encode())

    def metadata(self) -> list[tuple[str, str]]:
        return [(_KEY, json.dumps(vars(self)))]

    def beat_with(self, peer: "Greeting") -> float | None:
        """Returns the seconds between beats, which suit the less patient end, or None if the peer takes none."""
        if RESUME not in self.features or RESUME not in peer.features:
            return None
        return max(_BEATS[0], min(_BEATS[1], self.heartbeat, peer.heartbeat)) / 2
