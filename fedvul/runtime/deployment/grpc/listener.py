"""The listener opens the server's port, with threads for each stream. These threads never touch the model."""

import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any, NamedTuple

from fedvul.core.errors import FedvulError, InputError, Refused, RunError
from fedvul.core.progress import log
from fedvul.core.storage import remove, writing
from fedvul.runtime.deployment.grpc import transfer
from fedvul.runtime.deployment.grpc.admission import Admission
from fedvul.runtime.deployment.grpc.endpoint import METHOD, SERVICE, WELCOME, Endpoint, grpc
from fedvul.runtime.deployment.grpc.frames import CHUNK, Answer, Hello, Passing, read_message
from fedvul.runtime.deployment.grpc.greeting import RESUME, Greeting
from fedvul.runtime.deployment.grpc.link import Link
from fedvul.runtime.deployment.grpc.parts import PartStore
from fedvul.runtime.deployment.grpc.session import Pending, SiteSession, Stream
from fedvul.runtime.deployment.kits.kit import fingerprint

_SECONDS_TO_SAY_HELLO = 10.0
_SECONDS_BETWEEN_REPEATS = 60.0


class Connected(NamedTuple):
    site: int
    afresh: bool  # it remembers nothing of this run


class Answered(NamedTuple):
    site: int
    body: IO[bytes]
    resets: int
    committed: int  # as in the order that it answers


class Misbehaved(NamedTuple):
    site: int


class Listener:
    def __init__(self, endpoint: Endpoint, admission: Admission, limit: int, spill_folder: Path) -> None:
        self._kit, self._admission, self._limit, self._spill_folder = endpoint.kit, admission, limit, spill_folder
        self._uploads, self._heartbeat = spill_folder / "uploads", endpoint.settings.heartbeat
        self._admitting = threading.Lock()
        self.sessions = {site: SiteSession() for site in admission.roster()}
        self.news: SimpleQueue[Connected | Answered | Misbehaved | RunError] = SimpleQueue()
        self._traffic: Counter[str] = Counter()
        self._counting = threading.Lock()
        self._warned: dict[str, float] = {}
        _allow_many_sockets()
        streams = 4 * len(self.sessions) + 256
        handler = grpc.method_handlers_generic_handler(
            SERVICE, {METHOD: grpc.stream_stream_rpc_method_handler(self._serve)}
        )
        self._server = grpc.server(
            ThreadPoolExecutor(streams), [handler], options=endpoint.options, maximum_concurrent_rpcs=streams,
            compression=endpoint.compression,
        )  # fmt: skip
        self.port = self._bind(endpoint)
        self._server.start()

    def take_traffic(self) -> dict[str, int]:
        """Returns the bytes of every frame since the last call."""
        with self._counting:
            return {name: self._traffic.pop(name, 0) for name in ("wire_bytes_up", "wire_bytes_down")}

    def close(self, finished: bool) -> None:
        """The sites of an unfinished run see a dropped link, and so wait for the server to come back."""
        if finished:
            for session in list(self.sessions.values()):
                session.dismiss("")
        self._server.stop(5 if finished else 0).wait()
        if finished:
            remove(self._uploads)

    def _bind(self, endpoint: Endpoint) -> int:
        try:
            if not endpoint.kit:
                return self._server.add_insecure_port(str(endpoint))
            authority, key, certificate = endpoint.kit.credentials()
            mutual = grpc.ssl_server_credentials([(key, certificate)], authority, require_client_auth=True)
            return self._server.add_secure_port(str(endpoint), mutual)
        except RuntimeError as error:
            raise InputError(
                f"Cannot listen on {endpoint}: the port is taken, or the address is not this machine's. Change "
                "distribute.server_port or distribute.server_host."
            ) from error

    def _serve(self, frames: Iterator[bytes], context: Any) -> Iterator[bytes]:
        stream, frames = Stream(context, *self._identity(context)), self._counted(frames, "wire_bytes_up")
        greeting = Greeting([RESUME, *self._admission.features], self._admission.facts, self._heartbeat)
        context.set_trailing_metadata(greeting.metadata())  # for a site that is refused
        try:
            site = self._admit(stream, frames, greeting)
            link, outcome = Link(self.sessions[site].activity), Future[None]()
            if not context.add_callback(link.close):
                link.close()
            link.open(frames, greeting.beat_with(stream.greeting))
            threading.Thread(target=self._exchange, args=(site, stream, link, outcome), daemon=True).start()
            yield from self._counted(link.outgoing(), "wire_bytes_down")
            outcome.result()
        except (grpc.RpcError, EOFError) as error:
            error.__traceback__ = None  # or this frame and the link would hold each other
            context.cancel()
        except Refused as fault:
            if warning := self._admission.note_refusal(stream, fault):
                self._warn(warning)
            passing = isinstance(fault, Passing)
            context.abort(grpc.StatusCode.ABORTED if passing else grpc.StatusCode.PERMISSION_DENIED, str(fault))
        except FedvulError as error:  # the fault is here, so the site tries again and is told nothing
            self._warn(str(error)) if isinstance(error, InputError) else self.news.put(RunError(str(error)))
            context.cancel()

    def _identity(self, context: Any) -> tuple[str, str]:
        if not self._kit:
            return "", ""
        known = context.auth_context()
        return b"".join(known.get("x509_common_name", [])).decode(), fingerprint(known["x509_pem_cert"][0])

    def _admit(self, stream: Stream, frames: Iterator[bytes], greeting: Greeting) -> int:
        if self._kit:  # before anything that it says is read
            self._session_of(stream)[1].count_connection()
        impatience = threading.Timer(_SECONDS_TO_SAY_HELLO, stream.context.cancel)
        impatience.start()
        try:
            hello = read_message(frames, Hello)
        finally:
            impatience.cancel()
        stream.name = stream.name or hello.name
        stream.greeting = Greeting.among(stream.context.invocation_metadata())
        self._admission.check(hello, stream)
        site, session = self._session_of(stream)
        if not self._kit:
            session.count_connection()
        with self._admitting:
            for guard in self._admission.guards:
                guard(site, hello, stream, session)
            if not hello.run:
                session.clear()
            session.take(stream)
        if not stream.context.add_callback(lambda: session.leave(stream)):
            session.leave(stream)
        self.news.put(Connected(site, not hello.run))
        stream.context.send_initial_metadata([WELCOME, *greeting.metadata()])
        return site

    def _session_of(self, stream: Stream) -> tuple[int, SiteSession]:
        site = self._admission.number_of(stream.name, stream.certificate)
        return site, self.sessions.setdefault(site, SiteSession())

    def _exchange(self, site: int, stream: Stream, link: Link, outcome: Future[None]) -> None:
        try:
            while pending := self.sessions[site].next_pending(stream):
                self._ask(site, stream, link, pending)
                del pending  # which holds on to a model
            outcome.set_result(None)
        except Exception as error:  # It is raised in gRPC's thread, without the frames that hold on to a model.
            traceback.clear_frames(error.__traceback__)
            pending = None
            outcome.set_exception(error)
        finally:
            link.close()

    def _ask(self, site: int, stream: Stream, link: Link, pending: Pending) -> None:
        session, store = self.sessions[site], PartStore(self._uploads / str(site), keeps_earlier=False)
        # On disk until its turn, so that memory does not grow with the number of sites that upload at once.
        body: Any = tempfile.SpooledTemporaryFile(CHUNK, dir=str(self._spill_folder))  # noqa: SIM115 (handed on)
        try:
            transfer.send(link, pending.order, pending.body)
            answer, files = transfer.receive(link, Answer, self._limit, store, body, most_parts=1)
            if answer.sequence != pending.order.sequence:
                raise Refused(f"it is a replay: it answers message {answer.sequence}, not {pending.order.sequence}")
            if files and session.stream is stream:
                body.close()
                with writing(store.folder):
                    body = files[0].path.open("r+b")
            if session.answered(stream, pending, partial(self._hand_on, site, body, pending.order.committed)):
                body = None
        except Refused as fault:
            if not isinstance(fault, Passing):
                session.leave(stream)
                stream.cancel_soon()
                self.news.put(Misbehaved(site))
            raise
        finally:
            if body:
                body.close()

    def _hand_on(self, site: int, body: IO[bytes], committed: int, resets: int) -> None:
        self.news.put(Answered(site, body, resets, committed))

    def _counted(self, frames: Iterator[bytes], name: str) -> Iterator[bytes]:
        for frame in frames:
            with self._counting:
                self._traffic[name] += len(frame)
            yield frame

    def _warn(self, text: str) -> None:
        """Logs a warning sparingly, since a peer must not be able to fill the log."""
        with self._counting:
            now = time.monotonic()
            self._warned = {old: at for old, at in self._warned.items() if now - at < _SECONDS_BETWEEN_REPEATS}
            if text not in self._warned and len(self._warned) < 1000:
                self._warned[text] = now
                log.warning("%s", text)


def _allow_many_sockets() -> None:
    """Raises the limit on open files, so that idle strangers cannot use up those that a checkpoint needs."""
    if sys.platform != "win32":
        import resource

        least, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(OSError, ValueError):  # macOS states no hard limit, and yet may refuse more than 10,240.
            for wanted in (min(most, 10_240), most):
                resource.setrlimit(resource.RLIMIT_NOFILE, (max(least, wanted), most))
