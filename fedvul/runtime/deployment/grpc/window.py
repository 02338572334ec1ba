"""The window is how many bytes a sender may have on the way, beyond those for which it has a receipt."""

from collections import deque

from fedvul.core.errors import Refused
from fedvul.runtime.deployment.grpc.frames import LARGEST_CHUNK

SMALLEST, FIRST, LARGEST = 16 << 10, 128 << 10, 64 << 20
#: What is on the way when a link is cut is sent twice, so it is held to this share of what a connection carries.
_SHARE_AT_RISK = 1 / 8


class Window:
    """It grows until frames queue for longer than `queueing` seconds, so it fills a fast link and spares a thin one."""

    def __init__(self, queueing: float, previous: "Window | None" = None) -> None:
        self._queueing, self._size, self._round_trip = queueing, float(FIRST), float("inf")
        self._sent = self._received = 0
        self._on_the_way: deque[tuple[int, float]] = deque()  # where each frame ends, and when it left
        #: Earlier connections carried about this much before they were cut, or None if none has been.
        self._lasted: float | None = previous._lifetime() if previous else None

    @property
    def size(self) -> int:
        at_risk = LARGEST if self._lasted is None else _SHARE_AT_RISK * max(self._lasted, self._received)
        return int(max(SMALLEST, min(self._size, at_risk)))

    @property
    def frame_size(self) -> int:
        return min(LARGEST_CHUNK, self.size // 4)

    @property
    def is_full(self) -> bool:
        return self._sent - self._received >= self.size

    def count_sent(self, size: int, now: float) -> None:
        self._sent += size
        self._on_the_way.append((self._sent, now))

    def count_received(self, total: int, now: float) -> int:
        """Takes a receipt for `total` bytes since the connection began, and returns how many of them are news."""
        if not self._received <= total <= self._sent:
            raise Refused("it gave a receipt for other bytes than were sent")
        news, self._received = total - self._received, total
        delay = None
        while self._on_the_way and self._on_the_way[0][0] <= total:
            delay = now - self._on_the_way.popleft()[1]
        if delay is not None:
            self._round_trip = min(self._round_trip, delay)
            change = 2 * news if delay < self._round_trip + self._queueing else -news / 2
            self._size = max(SMALLEST, min(LARGEST, self._size + change))
        return news

    def _lifetime(self) -> float | None:
        if self._lasted is not None:
            return max(self._received, self._lasted / 2)
        return self._received if self._on_the_way else None
