"""A relay forwards a port on loopback as a poor link would: slowly, late, or only for so many bytes a connection."""

import math
import socket
import threading
import time
from contextlib import suppress
from queue import Queue
from typing import NamedTuple


class Block(NamedTuple):
    direction: str  # "up" is towards the target
    size: int
    entered: float
    left: float


class Relay:
    """Each connection has `rate` bytes a second each way, and is cut after `cut_after` bytes in all."""

    def __init__(self, target: int, rate: float = math.inf, round_trip: float = 0, cut_after: float = math.inf) -> None:
        self._target, self._rate, self._delay, self.cut_after = target, rate, round_trip / 2, cut_after
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port, self.cuts = self._listener.getsockname()[1], 0
        self.blocks: list[Block] = []
        threading.Thread(target=self._accept, daemon=True).start()

    def carried(self, direction: str = "") -> int:
        return sum(block.size for block in self.blocks if direction in ("", block.direction))

    def kill(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._join, args=[self._listener.accept()[0]], daemon=True).start()

    def _join(self, near: socket.socket) -> None:
        with near, suppress(OSError), socket.create_connection(("127.0.0.1", self._target)) as far:
            threads, carried = [], []
            for source, sink, direction in ((near, far, "up"), (far, near, "down")):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                line: Queue = Queue()
                threads.append(threading.Thread(target=self._take, args=(source, line), daemon=True))
                ends = (line, source, sink, direction, carried)
                threads.append(threading.Thread(target=self._give, args=ends, daemon=True))
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
            self.cuts += sum(carried) >= self.cut_after

    def _take(self, source: socket.socket, line: Queue) -> None:
        """Reads no faster than the rate, so that the sender's own buffers fill, as they do behind a bottleneck."""
        free_at, most = 0.0, int(min(1 << 18 if self._delay else 1 << 16, self._rate / 20))
        with suppress(OSError):
            while data := source.recv(most):
                now = time.monotonic()
                free_at = max(free_at, now) + len(data) / self._rate
                line.put((data, now, free_at + self._delay))
                time.sleep(max(0, free_at - now - 0.02))
        line.put(None)

    def _give(self, line: Queue, source: socket.socket, sink: socket.socket, direction: str, carried: list) -> None:
        with suppress(OSError):
            for data, entered, due in iter(line.get, None):
                time.sleep(max(0, due - time.monotonic()))
                sink.sendall(data)
                self.blocks.append(Block(direction, len(data), entered, time.monotonic()))
                if self.cut_after < math.inf:
                    carried.append(len(data))
                    if sum(carried) >= self.cut_after:
                        break
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
