"""A site with a true kit that speaks the wire by hand, so that it can say what no real one would."""

import io
from itertools import chain
from queue import SimpleQueue
from typing import Any

import numpy as np
import torch

from fedvul.config.loading import load_config
from fedvul.core.codec import decode_untrusted, pieces
from fedvul.core.messages import Message
from fedvul.handlers.protocol.messages import Join, Train, Update
from fedvul.runtime.deployment.grpc.endpoint import METHOD, SERVICE, grpc
from fedvul.runtime.deployment.grpc.frames import PROTOCOL, Answer, Hello, Order, read_message, write_message
from fedvul.runtime.deployment.kits.kit import Kit
from fedvul.runtime.deployment.terms import terms_of
from fedvul.runtime.federation import Federation


class Rogue:
    def __init__(self, deployment, name="site-3"):
        federation = Federation(load_config(deployment.recipe), ("safe", "vulnerable"), torch.device("cpu"))
        self._terms, kit = terms_of(federation), Kit.open(deployment.kits / "sites" / name, "client")
        credentials = grpc.ssl_channel_credentials(*kit.credentials())
        self.channel = grpc.secure_channel(f"127.0.0.1:{deployment.port}", credentials, [("grpc.enable_http_proxy", 0)])

    def dial(self):
        self._outgoing = SimpleQueue()
        outgoing = chain.from_iterable(iter(self._outgoing.get, None))
        self._frames = self.channel.stream_stream(f"/{SERVICE}/{METHOD}")(outgoing, timeout=90, wait_for_ready=True)
        self.say(write_message(Hello(PROTOCOL, "", "", self._terms)))

    def say(self, frames):
        self._outgoing.put(iter(frames))

    def listen(self):
        self.order = read_message(self._frames, Order, body := io.BytesIO(), 1 << 30)
        return decode_untrusted(body.getvalue(), Any)

    def message(self, payload, **changes):
        fields = {"sender": self.order.receiver, "receiver": 0, "round": self.order.round, "time": 0.0}
        return Message(**fields | changes, payload=payload)

    def answer(self, *messages, sequence=None):
        self.say(write_message(Answer(sequence or self.order.sequence), pieces(list(messages))))

    def join(self, census=(0, 0)):
        self.dial()
        self.listen()
        self.answer(self.message(Join(2, {"classes": np.array(census)}, {})))

    def next_update(self):
        """An acceptable one, for its next task."""
        task = self.listen()
        assert isinstance(task, Train)
        return Update(task.slot, {"delta": {n: t + 9 for n, t in task.model.items()}, "buffers": {}}, 2, 2, 1, 1.0)

    def refusal(self):
        """What the server says in place of the next order."""
        try:
            self.listen()
        except grpc.RpcError as error:
            return error.details()
        finally:
            self._outgoing.put(None)
        return None

    def leave(self):
        self._outgoing.put(None)
        self.channel.close()
