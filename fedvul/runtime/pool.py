"""Where a client's message is handled: in this process, or in one of several."""

import multiprocessing
import signal
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple, Protocol

import torch

from fedvul.core.codec import decode, encode
from fedvul.core.errors import FedvulError, InputError, RunError
from fedvul.core.messages import Communicator, Message
from fedvul.core.parallel import exit_with_parent
from fedvul.runtime.machine import Parallelism, keep_freed_memory
from fedvul.workers.client import Client

#: Builds a client afresh from its address. It holds no state until its record is restored.
MakeClient = Callable[[int, Communicator], Client]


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


def handle_encoded(make_client: Callable[[], MakeClient], task: bytes, record: bytes) -> tuple[bytes, bytes | None]:
    """`handle` for another process, of the encoded (message, secrets).

    Returns the answer, which may be a failure, and the record if it has changed.
    """
    try:
        message, secrets = decode(task)
        replies, renewed, secrets = handle(make_client(), message, record, secrets)
        return encode(("done", replies, renewed is not None, secrets)), renewed
    except Exception as error:
        text = str(error) if isinstance(error, FedvulError) else traceback.format_exc()
        return encode((type(error).__name__, text, False, b"")), None


def open_answer(answer: bytes, record: Callable[[], bytes]) -> Done:
    kind, content, changed, secrets = decode(answer)
    if kind != "done":
        raise {"InputError": InputError, "RunError": RunError}.get(kind, RuntimeError)(content)
    return Done(content, record() if changed else None, secrets)


class Pool(Protocol):
    size: int

    def submit(self, key: int, message: Message, record: bytes, secrets: bytes) -> None:
        """Starts a task. Fewer than `size` must be under way."""

    def collect(self) -> tuple[int, Done]:
        """Waits for any task."""

    def close(self) -> None: ...


class InlinePool:
    size = 1

    def __init__(self, make_client: MakeClient) -> None:
        self._make_client = make_client
        self._tasks: list[tuple[int, Message, bytes, bytes]] = []

    def submit(self, key: int, message: Message, record: bytes, secrets: bytes) -> None:
        self._tasks.append((key, message, record, secrets))

    def collect(self) -> tuple[int, Done]:
        key, message, record, secrets = self._tasks.pop()
        return key, handle(self._make_client, message, record, secrets)

    def close(self) -> None:
        self._tasks.clear()


class ProcessPool:
    def __init__(self, prepare: Callable[[int], MakeClient], plan: Parallelism, start_method: str) -> None:
        """`prepare` runs once in each process, and is given that process's number."""
        self.size = plan.processes
        context: Any = multiprocessing.get_context(start_method)
        self._processes: dict[Connection, Any] = {}
        self._busy: dict[Connection, int] = {}
        for number in range(plan.processes):
            ours, theirs = context.Pipe()
            process = context.Process(target=_work, args=(theirs, prepare, number, plan.threads), daemon=True)
            process.start()
            theirs.close()
            self._processes[ours] = process

    def submit(self, key: int, message: Message, record: bytes, secrets: bytes) -> None:
        pipe = next(pipe for pipe in self._processes if pipe not in self._busy)
        self._busy[pipe] = key
        try:
            pipe.send_bytes(encode((message, secrets)))
            pipe.send_bytes(record)
        except OSError as error:
            raise self._died(pipe) from error

    def collect(self) -> tuple[int, Done]:
        pipe: Any = wait(list(self._busy))[0]
        try:
            return self._busy.pop(pipe), open_answer(pipe.recv_bytes(), pipe.recv_bytes)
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
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then ends us
    threading.Thread(target=exit_with_parent, daemon=True).start()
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
            answer, renewed = handle_encoded(prepared, pipe.recv_bytes(), pipe.recv_bytes())
            pipe.send_bytes(answer)
            if renewed is not None:
                pipe.send_bytes(renewed)
        except (EOFError, OSError):
            return
