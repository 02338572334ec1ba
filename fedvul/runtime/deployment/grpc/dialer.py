"""The dialer is a site's end of the link. It only dials out, and sends nothing but its hello and its answers."""

import io
import random
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from queue import SimpleQueue
from typing import Any

from fedvul.core.codec import decode_untrusted
from fedvul.core.errors import InputError, Refused, RunError
from fedvul.core.messages import Message
from fedvul.core.progress import QUIET_INTERVAL, log
from fedvul.runtime.deployment.grpc.diagnosis import lasting_fault
from fedvul.runtime.deployment.grpc.endpoint import METHOD, SERVICE, WELCOME, Endpoint, grpc
from fedvul.runtime.deployment.grpc.frames import PROTOCOL, Answer, Damaged, Hello, Order, read_message, write_message
from fedvul.runtime.deployment.grpc.journal import Journal, SentLog
from fedvul.runtime.jobs import Done

_FIRST_PAUSE = 0.5


class Dialer:
    def __init__(
        self,
        endpoint: Endpoint,
        name: str,
        terms: dict[str, str],
        limit: int,
        journal: Journal,
        sent: SentLog,
        handle: Callable[[Message, bytes, bytes], Done],
    ) -> None:
        self._endpoint, self._name, self._terms, self._limit = endpoint, name, terms, limit
        self._journal, self._sent, self._handle = journal, sent, handle
        #: Seconds to go on dialling; 0 is for ever.
        self.retry_for = endpoint.settings.retry_for
        self._heard, self._pause = time.monotonic(), _FIRST_PAUSE
        self._greeted: Hello | None = None
        self._secrets = b""  # apart from the journal, which rests on disk

    def run(self) -> bool:
        """Returns True once the server has ended the run, and False if the server stayed out of reach."""
        spoke = -QUIET_INTERVAL
        while cause := self._dial():
            if fault := lasting_fault(self._endpoint):
                raise InputError(fault)
            if self.retry_for and time.monotonic() - self._heard > self.retry_for:
                return False
            if self._pause == _FIRST_PAUSE or time.monotonic() - spoke > QUIET_INTERVAL:
                log.info("No link to the server at %s (%s). Trying again.", self._endpoint, cause)
                spoke = time.monotonic()
            time.sleep(self._pause * random.uniform(1, 1.5))  # or every site would return at the same moment
            self._pause = min(2 * self._pause, max(self._endpoint.settings.heartbeat, 2 * _FIRST_PAUSE))
        return True

    def _dial(self) -> str | None:
        """Returns why the link went down, or None at the end of the run."""
        answers: SimpleQueue[Iterator[bytes] | None] = SimpleQueue()
        with self._channel() as channel:
            outgoing = chain(self._hello(), chain.from_iterable(iter(answers.get, None)))
            frames = channel.stream_stream(f"/{SERVICE}/{METHOD}")(outgoing)
            admitted = False
            try:
                if admitted := WELCOME in (frames.initial_metadata() or ()):
                    log.info("Connected to %s as %s.", self._endpoint, self._name)
                while True:
                    answers.put(self._answer_next(frames))
            except EOFError:
                return None
            except Damaged as fault:
                return str(fault)
            except Refused as fault:
                raise RunError(f"Refused a message from the server at {self._endpoint}: {fault}.") from fault
            except grpc.RpcError as error:
                return self._cause_of(error)
            finally:
                answers.put(None)
                frames.cancel()
                if admitted:
                    self._heard, self._pause = time.monotonic(), _FIRST_PAUSE

    def _hello(self) -> Iterator[bytes]:
        hello = Hello(PROTOCOL, self._name, self._journal.run, self._terms)
        if hello != self._greeted:  # logged once, however many attempts repeat it
            self._sent.note(str(self._endpoint), hello)
            self._greeted = hello
        return write_message(hello)

    def _answer_next(self, frames: Iterator[bytes]) -> Iterator[bytes]:
        with io.BytesIO() as file:
            order = read_message(frames, Order, file, self._limit)
            body = file.getvalue()
        blob, content = self._journal.answer(order, body, partial(self._carry_out, order, body))
        answer = Answer(order.sequence)
        self._sent.note(str(self._endpoint), answer, blob, content)
        return write_message(answer, [blob])

    def _carry_out(self, order: Order, body: bytes, record: bytes) -> Done:
        message = Message(order.sender, order.receiver, order.round, 0.0, decode_untrusted(body, Any))
        done = self._handle(message, record, self._secrets)
        self._secrets = done.secrets
        return done

    def _channel(self) -> Any:
        endpoint = self._endpoint
        target = f"dns:///{endpoint}"
        if not endpoint.kit:
            return grpc.insecure_channel(target, endpoint.options, endpoint.compression)
        credentials = grpc.ssl_channel_credentials(*endpoint.kit.credentials())
        return grpc.secure_channel(target, credentials, endpoint.options, endpoint.compression)

    def _cause_of(self, error: Any) -> str:
        if error.code() == grpc.StatusCode.PERMISSION_DENIED:
            raise InputError(f"The server at {self._endpoint} refused this site: {error.details()}.")
        if error.code() == grpc.StatusCode.UNIMPLEMENTED:
            raise InputError(f"What listens at {self._endpoint} is not a fedvul server. Check distribute.server_port.")
        return error.details() if error.code() == grpc.StatusCode.ABORTED else error.code().name.lower()
