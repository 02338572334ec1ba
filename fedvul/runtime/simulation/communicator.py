"""One communicator serves every simulation, whether its workers are on this machine or on Ray."""

import heapq
from collections import defaultdict
from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from fedvul.core.codec import payload_bytes
from fedvul.core.messages import SERVER, Message, Start
from fedvul.core.spool import Spool
from fedvul.runtime.jobs import Done, Job
from fedvul.runtime.simulation.clock import Clock
from fedvul.runtime.simulation.pools import InlineClients, PooledClients
from fedvul.workers.server import Server

#: A bundle is full once it reaches any of these.
_BUNDLE_TASKS, _BUNDLE_EXAMPLES, _BUNDLE_BYTES = 32, 1024, 1 << 20
#: Tasks are reordered among this many at most, since a reply that comes early must be kept.
_WINDOW = 256


@dataclass(frozen=True)
class _Placeholder:
    """A placeholder keeps the place in the queue where a task's replies will go."""

    cause: Message | None  # None once their time of arrival is settled


class LocalCommunicator:
    """All messages wait in one queue, ordered by (virtual time, sender, sequence).

    A message for a client becomes a task on the pool. Tasks finish in any order, but the server hears the same
    messages in the same order whatever the number of processes.
    """

    def __init__(
        self,
        pool: InlineClients | PooledClients,
        records: MutableMapping[int, bytes],
        sizes: Mapping[int, int],
        spill_folder: Path | None = None,
        clock: Clock | None = None,
    ) -> None:
        self._pool, self._records, self._sizes, self._clock = pool, records, sizes, clock
        self._sequence = count()
        self._queue: list[tuple[float, int, int, Message | _Placeholder]] = []
        self._tasks: dict[int, list[tuple[int, Message]]] = defaultdict(list)  # a client does one at a time
        self._ready: list[tuple[tuple[int, int], int]] = []  # (priority, client)
        self._running: dict[int, int] = {}  # each task's client
        self._bundles = 0  # under way
        # The latest record, since a task can leave a far larger one than it brought. The first tasks go singly.
        self._record_bytes = _BUNDLE_BYTES
        self._replies = Spool(spill_folder)
        self._secrets: dict[int, bytes] = {}  # apart from the records, which rest on disk

    def send(self, message: Message) -> None:
        heapq.heappush(self._queue, (message.time, message.sender, next(self._sequence), message))

    def run(self, server: Server) -> None:
        """Returns when nothing is left to deliver."""
        for client in server.roster:
            self.send(Message(SERVER, client, server.round, server.time, Start()))
        while self._queue:
            time, _, key, entry = heapq.heappop(self._queue)
            if isinstance(entry, _Placeholder):
                self._release(time, key, entry)
            elif entry.receiver == SERVER:
                server.receive(entry)
            else:
                self._enqueue(entry)

    def _release(self, time: float, key: int, place: _Placeholder) -> None:
        """Sends a task's replies, or by the virtual clock puts them off until they would arrive."""
        replies = self._await(key)
        if self._clock and place.cause and (arrival := self._clock.arrival(place.cause, replies)) > time:
            self._replies.put(key, [replace(reply, time=arrival) for reply in replies])
            heapq.heappush(self._queue, (arrival, place.cause.receiver, key, _Placeholder(None)))
            return
        for reply in replies:
            self.send(reply)

    def _enqueue(self, message: Message) -> None:
        key, client = next(self._sequence), message.receiver
        heapq.heappush(self._queue, (message.time, client, key, _Placeholder(message)))
        self._tasks[client].append((key, message))
        if len(self._tasks[client]) == 1:
            self._make_ready(client)

    def _make_ready(self, client: int) -> None:
        # Several processes take the largest clients first, so that the round does not end on one long task.
        priority = (len(self._ready) // _WINDOW, -self._sizes[client]) if self._pool.size > 1 else (0, 0)
        heapq.heappush(self._ready, (priority, client))

    def _await(self, wanted: int) -> list[Message]:
        if wanted in self._replies:
            return self._replies.take(wanted)
        while True:
            self._start_tasks()
            results = self._pool.collect()
            self._bundles -= 1
            for key, done in results.items():
                self._finish(self._running.pop(key), done)
            self._start_tasks()  # before the server's work, so that the two overlap
            for key, done in results.items():
                if key != wanted:
                    self._replies.put(key, done.replies)
            if wanted in results:
                return results[wanted].replies

    def _finish(self, client: int, done: Done) -> None:
        if done.record is not None:
            self._records[client] = done.record
        self._record_bytes = len(done.record or b"")
        self._secrets[client] = done.secrets
        self._tasks[client].pop(0)
        if self._tasks[client]:
            self._make_ready(client)

    def _start_tasks(self) -> None:
        while self._ready and self._bundles < self._pool.size:
            self._bundles += 1
            self._pool.submit(self._next_bundle())

    def _next_bundle(self) -> list[Job]:
        """Takes one task, or several small ones, since each trip to a process costs as much as a small task."""
        most = min(_BUNDLE_TASKS, max(1, len(self._ready) // (8 * self._pool.size)))
        jobs: list[Job] = []
        examples = size = 0
        while len(jobs) < most and examples < _BUNDLE_EXAMPLES and size < _BUNDLE_BYTES:
            _, client = heapq.heappop(self._ready)
            key, message = self._tasks[client][0]
            self._running[key] = client
            jobs.append(Job(key, message, self._records.get(client, b""), self._secrets.get(client, b"")))
            examples += self._sizes[client]
            size += payload_bytes(message) + max(len(jobs[-1].record), self._record_bytes)
        return jobs
