"""Where a client's message is handled: in this process, or in one of several."""

import multiprocessing
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple, Protocol

import torch

from fedvul.core.codec import decode, encode
from fedvul.core.errors import FedvulError, InputError, RunError
from fedvul.core.messages import Communicator, Message
from fedvul.core.pool import follow_parent
from fedvul.runtime.machine import Parallelism, keep_freed_memory
from fedvul.workers.client import Client

#: Builds a client afresh from its address. It holds no state until its record is restored.
MakeClient = Callable[[int, Communicator], Client]


class Job(NamedTuple):
    """A message for a client, with all that the client remembers."""

    key: int
    message: Message
    record: bytes
    secrets: bytes


class Done(NamedTuple):
    replies: list[Message]
    record: bytes | None  # None when it has not changed
    secrets: bytes = b""  # to be kept in memory alone


class Outbox(list[Message]):
    """The communicator of a client that is handling one message."""

    send = list.append


def handle(make_client: MakeClient, message: Message, record: bytes, secrets: bytes = b"") -> Done:
    """A client's state travels with its task, so any process can do any task."""
    outbox = Outbox()
    client = make_client(message.receiver, outbox)
    for kept in filter(None, (record, secrets)):
        client.restore(decode(kept))
    client.receive(message)
    renewed, secrets = (encode(state) if state else b"" for state in (client.state(), client.secrets()))
    return Done(list(outbox), None if renewed == record else renewed, secrets)


def pack(jobs: Sequence[Job]) -> list[bytes]:
    """For another process. A model that several jobs carry is encoded once, and records are not copied."""
    return [encode([(job.key, job.message, job.secrets) for job in jobs]), *(job.record for job in jobs)]


def handle_packed(make_client: Callable[[], MakeClient], packed: list[bytes]) -> list[bytes]:
    """`handle` in that process. Returns the answer, which may be a failure, and then each record that has changed."""
    try:
        jobs = zip(decode(packed[0]), packed[1:], strict=True)
        done = {key: handle(make_client(), message, record, secrets) for (key, message, secrets), record in jobs}
        answers = [(key, replies, record is not None, secrets) for key, (replies, record, secrets) in done.items()]
        return [encode(("done", answers)), *(one.record for one in done.values() if one.record is not None)]
    except Exception as error:
        text = str(error) if isinstance(error, FedvulError) else traceback.format_exc()
        return [encode((type(error).__name__, text))]


def unpack(answer: list[bytes]) -> dict[int, Done]:
    (kind, content), records = decode(answer[0]), iter(answer[1:])
    if kind != "done":
        raise {"InputError": InputError, "RunError": RunError}.get(kind, RuntimeError)(content)
    return {key: Done(sent, next(records) if changed else None, secrets) for key, sent, changed, secrets in content}


class Pool(Protocol):
    size: int

    def submit(self, jobs: Sequence[Job]) -> None:
        """Starts a bundle of jobs, each for another client. Fewer than `size` bundles must be under way."""

    def collect(self) -> dict[int, Done]:
        """Waits for any bundle, and gives its results by key."""

    def close(self) -> None: ...


class InlinePool:
    size = 1

    def __init__(self, make_client: MakeClient) -> None:
        self._make_client = make_client
        self._jobs: Sequence[Job] = ()

    def submit(self, jobs: Sequence[Job]) -> None:
        self._jobs = jobs

    def collect(self) -> dict[int, Done]:
        jobs, self._jobs = self._jobs, ()
        return {job.key: handle(self._make_client, job.message, job.record, job.secrets) for job in jobs}

    def close(self) -> None:
        self._jobs = ()


class ProcessPool:
    def __init__(self, prepare: Callable[[int], MakeClient], plan: Parallelism, start_method: str) -> None:
        """`prepare` runs once in each process, and is given that process's number."""
        self.size = plan.processes
        context: Any = multiprocessing.get_context(start_method)
        self._processes: dict[Connection, Any] = {}
        self._busy: list[Connection] = []
        for number in range(plan.processes):
            ours, theirs = context.Pipe()
            process = context.Process(target=_work, args=(theirs, prepare, number, plan.threads), daemon=True)
            process.start()
            theirs.close()
            self._processes[ours] = process

    def submit(self, jobs: Sequence[Job]) -> None:
        pipe = next(pipe for pipe in self._processes if pipe not in self._busy)
        self._busy.append(pipe)
        try:
            _send(pipe, pack(jobs))
        except OSError as error:
            raise self._died(pipe) from error

    def collect(self) -> dict[int, Done]:
        pipe: Any = wait(self._busy)[0]
        self._busy.remove(pipe)
        try:
            return unpack(_receive(pipe))
        except (EOFError, OSError) as error:
            raise self._died(pipe) from error

    def close(self) -> None:
        for pipe, process in self._processes.items():
            process.kill()
            process.join()
            pipe.close()

    def _died(self, pipe: Connection) -> RunError:
        self._processes[pipe].join(5)
        return RunError(
            f"A worker process ended with status {self._processes[pipe].exitcode}, most likely for lack of memory. "
            "Lower federate.process_num."
        )


def _work(pipe: Connection, prepare: Callable[[int], MakeClient], number: int, threads: int) -> None:
    follow_parent()
    keep_freed_memory(all_of_it=True)
    if threads == 1:
        _serve(pipe, prepare, number, threads)
    else:  # OpenMP's team belongs to a thread, and the one inherited through a fork has lost its members
        ThreadPoolExecutor(1).submit(_serve, pipe, prepare, number, threads).result()


def _serve(pipe: Connection, prepare: Callable[[int], MakeClient], number: int, threads: int) -> None:
    torch.set_num_threads(threads)
    prepared = cache(partial(prepare, number))
    while True:
        try:
            _send(pipe, handle_packed(prepared, _receive(pipe)))
        except (EOFError, OSError):
            return


def _send(pipe: Connection, blobs: list[bytes]) -> None:
    for blob in (b"%d" % len(blobs), *blobs):
        pipe.send_bytes(blob)


def _receive(pipe: Connection) -> list[bytes]:
    return [pipe.recv_bytes() for _ in range(int(pipe.recv_bytes()))]
