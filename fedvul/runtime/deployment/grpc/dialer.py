"""The dialer is a site's end of the link. It only dials out, and logs what it says before that leaves.

The site's work is done on the calling thread, and the link is kept on another, so that it is mended during a task.
"""

import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial
from itertools import chain
from queue import SimpleQueue
from typing import Any

from fedvul.core.codec import decode_untrusted
from fedvul.core.errors import InputError, Refused, RunError
from fedvul.core.messages import Message
from fedvul.core.progress import QUIET_INTERVAL, log
from fedvul.core.storage import remove
from fedvul.runtime.deployment.grpc import transfer
from fedvul.runtime.deployment.grpc.diagnosis import why_no_link
from fedvul.runtime.deployment.grpc.endpoint import METHOD, SERVICE, WELCOME, Endpoint, grpc
from fedvul.runtime.deployment.grpc.frames import PROTOCOL, Answer, Damaged, Hello, Order, write_message
from fedvul.runtime.deployment.grpc.greeting import RESUME, Greeting
from fedvul.runtime.deployment.grpc.journal import Journal, SentLog
from fedvul.runtime.deployment.grpc.link import Activity, Link
from fedvul.runtime.deployment.grpc.parts import PartStore
from fedvul.runtime.jobs import Done

_FIRST_PAUSE = 0.5
_SECONDS_BETWEEN_CHECKS, _SECONDS_TO_HANG_UP = 0.25, 2.0


@dataclass(frozen=True)
class Note:
    """A note is logged in this form."""

    content: dict[str, Any]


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
        #: The site's greeting has these, beside the transport's own features. They are read at each connection.
        self.features: list[str] = []
        self.facts: dict[str, Any] = {}
        #: This is the server's last greeting, and each of `on_welcome` gets it, on the link's thread, once admitted.
        self.server = Greeting()
        self.on_welcome: list[Callable[[Greeting], None]] = []
        #: Assign a new mapping, of at most 4 KiB as JSON, and it leaves with the next beat.
        self.note: dict[str, Any] = {}
        #: It has the last contact with the server, and the transfer under way.
        self.activity = Activity()
        #: This says why there is no link, and is empty while there is one.
        self.trouble = "it has not been dialled yet"
        #: The server itself has given that cause, and so the network is not at fault.
        self.is_kept_waiting = False
        self._logged: dict[type, Any] = {Note: (Note({}),)}
        self._secrets = b""  # apart from the journal, which rests on disk
        self._downloads = PartStore(journal.downloads, keeps_earlier=True)
        self._tasks: SimpleQueue[tuple[Order, bytes, Future[bytes]] | None] = SimpleQueue()
        self._stopped, self._was_admitted = threading.Event(), bool(journal.run)
        self._hang_up: Callable[[], Any] = lambda: None

    def run(self) -> bool:
        """Returns True once the server has ended the run, and False if the server stayed out of reach."""
        ended = Future[bool]()
        self._stopped.clear()
        linking = threading.Thread(target=self._keep_link, args=[ended], daemon=True)
        linking.start()
        try:
            while task := self._tasks.get():
                self._answer(*task)
                del task  # which holds on to a model
        finally:
            self._stopped.set()
            self._hang_up()
            linking.join(_SECONDS_TO_HANG_UP)
        if ended.result():
            remove(self._downloads.folder)
        return ended.result()

    def _keep_link(self, ended: Future[bool]) -> None:
        try:
            ended.set_result(self._dial_until_the_end())
        except Exception as error:  # It is raised in the calling thread.
            ended.set_exception(error)
        finally:
            self._tasks.put(None)

    def _dial_until_the_end(self) -> bool:
        spoke = -QUIET_INTERVAL
        while (cause := self._dial()) and not self._stopped.is_set():
            is_news, self.trouble = cause != self.trouble, cause
            if self.retry_for and time.monotonic() - self._heard > self.retry_for:
                return False
            if is_news or time.monotonic() - spoke > QUIET_INTERVAL:
                lack = "Not yet let in by" if self.is_kept_waiting else "No link to"
                log.info("%s the server at %s (%s). Trying again.", lack, self._endpoint, cause)
                spoke = time.monotonic()
            if self._stopped.wait(self._pause * random.uniform(1, 1.5)):  # or every site would return at once
                break
            self._pause = min(2 * self._pause, max(self._endpoint.settings.heartbeat, 2 * _FIRST_PAUSE))
        return True

    def _dial(self) -> str | None:
        """Returns why the link went down, or None at the end of the run."""
        link, admitted = Link(self.activity, lambda: self._log(Note(self.note)).content), False
        facts = self.facts | self._journal.position()
        greeting = Greeting([RESUME, *self.features], facts, self._endpoint.settings.heartbeat)
        with self._channel() as channel:
            outgoing = chain(self._hello(greeting), link.outgoing())
            frames = channel.stream_stream(f"/{SERVICE}/{METHOD}")(outgoing, metadata=greeting.metadata())
            self._hang_up = frames.cancel
            if self._stopped.is_set():
                frames.cancel()
            try:
                if admitted := WELCOME in (metadata := frames.initial_metadata() or ()):
                    self._welcomed(Greeting.among(metadata))
                else:
                    next(frames, None)  # This raises the refusal.
                    raise Refused("it has not welcomed this site")
                link.open(frames, greeting.beat_with(self.server))
                while True:
                    self._answer_next(link)
            except EOFError:
                return None
            except Damaged as fault:
                return str(fault)
            except Refused as fault:
                raise self._refusal(fault) from fault
            except grpc.RpcError as error:
                if self._stopped.is_set():
                    return None
                self.server = self.server if admitted else Greeting.among(error.trailing_metadata())
                return self._cause_of(error, admitted)
            finally:
                link.close()
                frames.cancel()
                if admitted:
                    self._heard, self._pause = time.monotonic(), _FIRST_PAUSE

    def _hello(self, greeting: Greeting) -> Iterator[bytes]:
        return write_message(self._log(Hello(PROTOCOL, self._name, self._journal.run, self._terms), greeting))

    def _log(self, header: Any, *beside: Any) -> Any:
        """Logs a header once, however often it is repeated."""
        if (header, *beside) != self._logged.get(type(header)):
            self._sent.note(str(self._endpoint), header, beside=beside)
            self._logged[type(header)] = (header, *beside)
        return header

    def _welcomed(self, server: Greeting) -> None:
        self.server, self.trouble, self._was_admitted, self.is_kept_waiting = server, "", True, False
        log.info("Connected to %s as %s.", self._endpoint, self._name)
        for tell in self.on_welcome:
            tell(server)

    def _answer_next(self, link: Link) -> None:
        order, body = transfer.receive_bytes(link, Order, self._limit, self._downloads)
        self._tasks.put((order, body, blob := Future[bytes]()))
        del body
        try:
            while not wait([blob], _SECONDS_BETWEEN_CHECKS).done:
                link.check()
        finally:
            blob.cancel()  # The server asks again, and by then the journal may have the answer.
        transfer.send(link, Answer(order.sequence), [blob.result()])

    def _answer(self, order: Order, body: bytes, result: Future[bytes]) -> None:
        if result.set_running_or_notify_cancel():
            blob, content = self._journal.answer(order, body, partial(self._carry_out, order, body))
            self._sent.note(str(self._endpoint), Answer(order.sequence), blob, content)
            result.set_result(blob)

    def _carry_out(self, order: Order, body: bytes, record: bytes) -> Done:
        try:
            message = Message(order.sender, order.receiver, order.round, 0.0, decode_untrusted(body, Any))
            done = self._handle(message, record, self._secrets)
        except Refused as fault:
            raise self._refusal(fault) from fault
        self._secrets = done.secrets
        return done

    def _refusal(self, fault: Refused) -> RunError:
        return RunError(f"Refused a message from the server at {self._endpoint}: {fault}.")

    def _channel(self) -> Any:
        endpoint = self._endpoint
        target = f"dns:///{endpoint}"
        if not endpoint.kit:
            return grpc.insecure_channel(target, endpoint.options, endpoint.compression)
        credentials = grpc.ssl_channel_credentials(*endpoint.kit.credentials())
        return grpc.secure_channel(target, credentials, endpoint.options, endpoint.compression)

    def _cause_of(self, error: Any, admitted: bool) -> str:
        self.is_kept_waiting = error.code() == grpc.StatusCode.ABORTED and not admitted
        if error.code() == grpc.StatusCode.PERMISSION_DENIED:
            raise InputError(f"The server at {self._endpoint} refused this site: {error.details()}.")
        if error.code() == grpc.StatusCode.UNIMPLEMENTED:
            if self._was_admitted:
                return "what listens there now is not a fedvul server"
            raise InputError(f"What listens at {self._endpoint} is not a fedvul server. Check distribute.server_port.")
        if error.code() == grpc.StatusCode.ABORTED:
            return error.details()
        if error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:
            return "the server has too many connections, or sent an oversized frame"
        if admitted:
            is_silence = any(word in error.details().lower() for word in ("timeout", "timed out"))
            return "the link fell silent" if is_silence else "the link was cut, or the server has stopped"
        return why_no_link(self._endpoint, has_had_one=self._was_admitted)
