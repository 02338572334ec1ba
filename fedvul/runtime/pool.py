"""Where a client's message is handled: in this process, or in one of several."""

import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple, Protocol

import torch

from fedvul.core.codec import decode, encode
from fedvul.core.errors import FedvulError, InputError, RunError
from fedvul.core.messages import Communicator, Message
from fedvul.runtime.machine import Parallelism, keep_freed_memory
from fedvul.workers.client import Client

#: Builds a client afresh from its address. It holds no state until its record is restored.
MakeClient = Callable[[int, Communicator], Client]


class Done(NamedTuple):
    replies: list[Message]
    record: bytes | None  # None when it has not changed


class Outbox(list[Message]):
    """The communicator of a client that is handling one message."""

    send = list.append


def handle(make_client: MakeClient, message: Message, record: bytes) -> Done:
    """A client's state travels with its task, so any process can do any task."""
    outbox = Outbox()
    client = make_client(message.receiver, outbox)
    if record:
        client.restore(decode(record))
    client.receive(message)
    renewed = encode(state) if (state := client.state()) else b""
    return Done(list(outbox), None if renewed == record else renewed)


class Pool(Protocol):
    size: int

    def submit(self, key: int, message: Message, record: bytes) -> None:
        """Starts a task. Fewer than `size` must be under way."""

    def collect(self) -> tuple[int, Done]:
        """Waits for any task."""

    def close(self) -> None: ...


class InlinePool:
    size = 1

    def __init__(self, make_client: MakeClient) -> None:
        self._make_client = make_client
        self._tasks: list[tuple[int, Message, bytes]] = []

    def submit(self, key: int, message: Message, record: bytes) -> None:
        self._tasks.append((key, message, record))

    def collect(self) -> tuple[int, Done]:
        key, message, record = self._tasks.pop()
        return key, handle(self._make_client, message, record)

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

    def submit(self, key: int, message: Message, record: bytes) -> None:
        pipe = next(pipe for pipe in self._processes if pipe not in self._busy)
        self._busy[pipe] = key
        try:
            pipe.send_bytes(encode(message))
            pipe.send_bytes(record)
        except OSError as error:
            raise self._died(pipe) from error

    def collect(self) -> tuple[int, Done]:
        pipe: Any = wait(list(self._busy))[0]
        try:
            match decode(pipe.recv_bytes()):
                case ("done", replies, changed):
                    return self._busy.pop(pipe), Done(replies, pipe.recv_bytes() if changed else None)
                case (kind, text, _):
                    raise {"InputError": InputError, "RunError": RunError}.get(kind, RuntimeError)(text)
        except (EOFError, OSError) as error:
            raise self._died(pipe) from error
        raise AssertionError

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
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    keep_freed_memory()
    if threads == 1:
        _serve(pipe, prepare, number, threads)
    else:  # OpenMP's team belongs to a thread, and the one inherited through a fork has lost its members
        ThreadPoolExecutor(1).submit(_serve, pipe, prepare, number, threads).result()


def _serve(pipe: Connection, prepare: Callable[[int], MakeClient], number: int, threads: int) -> None:
    torch.set_num_threads(threads)
    make_client = None
    while True:
        try:
            message, record = decode(pipe.recv_bytes()), pipe.recv_bytes()
            try:
                make_client = make_client or prepare(number)
                replies, renewed = handle(make_client, message, record)
                answer = encode(("done", replies, renewed is not None))
            except Exception as error:
                text = str(error) if isinstance(error, FedvulError) else traceback.format_exc()
                answer, renewed = encode((type(error).__name__, text, False)), None
            pipe.send_bytes(answer)
            if renewed is not None:
                pipe.send_bytes(renewed)
        except (EOFError, OSError):
            return


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
