"""Mapping a function over a stream on every core."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import chain, islice
from typing import Any, TypeVar

from fedvul.core.errors import RunError

T = TypeVar("T")
R = TypeVar("R")

_MAX_PROCESSES = 16
_FEW = 4  # items that are not worth a fork

_function: Callable[[Any], Any]  # in a worker


def parallel_map(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Results come in order. Workers are forked, so they need no `__main__` guard, and none outlives the map."""
    remaining = iter(items)
    first = list(islice(remaining, _FEW + 1))
    processes = _processes() if len(first) > _FEW else 1
    if processes == 1:
        yield from map(function, chain(first, remaining))
        return
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("fork"), _prepare, (function,))
    waiting: deque[Future[R]] = deque()
    try:
        for item in chain(first, remaining):
            waiting.append(pool.submit(_call, item))
            if len(waiting) > 2 * processes:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)
    except BrokenProcessPool as error:
        raise RunError("A process that computes features ended, most likely for lack of memory. Free some.") from error
    finally:
        pool.shutdown(cancel_futures=True)


def _processes() -> int:
    from joblib import cpu_count  # unlike os.cpu_count, it respects affinity and a container's quota

    can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    return min(cpu_count(), _MAX_PROCESSES) if can_fork else 1


def _prepare(function: Callable[[Any], Any]) -> None:
    global _function
    _function = function
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # a tokenizer's threads do not survive a fork
    follow_parent()


def _call(item: Any) -> Any:
    return _function(item)


def follow_parent() -> None:
    """In a worker: Ctrl-C is for the parent, and however the parent ends, this process does too."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
