import io
import json
import os
import pickle
import random
import zlib
from contextlib import suppress

import numpy as np
import pytest
import safetensors.torch
import torch

from fedvul import Refused
from fedvul.core.codec import decode_untrusted, encode, pieces
from fedvul.core.messages import Message
from fedvul.handlers.protocol.messages import Join, Update
from fedvul.runtime.deployment.grpc.frames import CHUNK, Answer, Damaged, read_message, write_message

UPDATE = Update(0, {"delta": {"w": torch.arange(6.0).view(2, 3)}}, 5, 5, 1, 0.5)
MESSAGES = [Message(1, 0, 3, 0.0, UPDATE), Message(1, 0, 3, 0.0, Join(4, {"classes": np.arange(2)}, {"rank": 2}))]


def receive(frames, limit=1 << 30):
    body = io.BytesIO()
    return read_message(iter(frames), Answer, body, limit), body.getvalue()


def frame(kind, content):
    return kind + zlib.crc32(content).to_bytes(4, "little") + content


def test_a_payload_of_many_frames_survives_and_is_plain_safetensors():
    tensors = {"big": torch.randn(9, CHUNK // 4).T, "half": torch.randn(3).bfloat16(), "one": torch.tensor(7)}
    tensors |= {"none": torch.zeros(0, 2), "flags": torch.tensor([True, False])}
    frames = list(write_message(Answer(7), pieces(tensors)))
    assert len(frames) == 11 and max(map(len, frames)) == (256 << 10) + 5
    header, body = receive(frames)
    assert header == Answer(7) and len(safetensors.torch.load(body)) == 5
    torch.testing.assert_close(decode_untrusted(body, dict[str, torch.Tensor]), tensors, rtol=0, atol=0)


def test_an_oversized_message_is_refused_before_its_body_is_read():
    frames = write_message(Answer(1), [bytes(3 * CHUNK)])
    with pytest.raises(Refused, match="oversized: 786,432 bytes"):
        read_message(frames, Answer, io.BytesIO(), CHUNK)
    assert len(list(frames)) == 3


def test_every_flipped_bit_is_caught():
    frames = list(write_message(Answer(1), pieces(MESSAGES)))
    for index, whole in enumerate(frames):
        for position in range(len(whole)):
            flipped = bytearray(whole)
            flipped[position] ^= 1 << position % 8
            with pytest.raises(Damaged if position else Refused):
                receive([*frames[:index], bytes(flipped), *frames[index + 1 :]])


def test_pickle_is_refused_and_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    file = io.BytesIO()
    torch.save(Trap(), file)
    for blob in (pickle.dumps(Trap()), file.getvalue()):
        with pytest.raises(Refused, match="not a safetensors blob"):
            decode_untrusted(blob, list[Message])
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("value", "fault"),
    [
        (UPDATE, "is a Update, not a list"),
        ([Message("1", 0, 3, 0.0, UPDATE)], "Message.sender is a str"),
        ([Message(1, 0, 1 << 70, 0.0, UPDATE)], "too large a number"),
        ([Message(1, 0, 3, 0.0, Update(0, {"delta": {"w": [1.0]}}, 5, 5, 1, 0.5))], "Update.parts is a list"),
        ([Message(1, 0, 3, 0.0, Update(0, {7: {}}, 5, 5, 1, 0.5))], "Update.parts is a int"),
        ([Message(1, 0, 3, 0.0, Join(4, {"classes": torch.ones(2)}, {}))], "Join.census is a Tensor"),
    ],
)
def test_a_record_must_hold_what_it_declares(value, fault):
    with pytest.raises(Refused, match=fault):
        decode_untrusted(encode(value), list[Message])


ODDITIES = [None, True, -1, 1 << 70, 1.5, float("nan"), "", "update", [], {}, [[]], {"tensor": "9"}, {"record": 1}]


def mutated(tree, rng):
    if isinstance(tree, list | dict) and tree and rng.random() < 0.9:
        key = rng.choice(list(tree) if isinstance(tree, dict) else range(len(tree)))
        copy = tree.copy()
        copy.pop(key) if rng.random() < 0.1 else copy.__setitem__(key, mutated(tree[key], rng))
        return copy
    return rng.choice(ODDITIES)


def fuzzed(rng):
    """Frames with good checksums, so that the damage reaches the layers behind them."""
    blob = encode(MESSAGES)
    end = 8 + int.from_bytes(blob[:8], "little")
    table, layer = json.loads(blob[8:end]), rng.randrange(5)
    if layer == 0:
        table["__metadata__"]["tree"] = json.dumps(mutated(json.loads(table["__metadata__"]["tree"]), rng))
    text = json.dumps(mutated(table, rng) if layer == 1 else table).encode()
    body = bytearray(len(text).to_bytes(8, "little") + text + blob[end:])
    if layer == 2:
        start = rng.randrange(len(body))
        body[start : start + rng.randrange(9)] = rng.randbytes(rng.randrange(9))
    header = {"sequence": 1, "size": len(body)}
    frames = [frame(b"H", json.dumps(mutated(header, rng) if layer == 3 else header).encode()), frame(b"D", body)]
    spare = [*frames, b"", rng.randbytes(9), frame(b"H", b"[" * 10**5), frame(b"H", b"\xff\xfe{"), frame(b"D", b"")]
    return rng.choices(spare, k=rng.randrange(4)) if layer == 4 else frames


def test_fuzzed_frames_are_refused_or_well_typed():
    rng, accepted, tries = random.Random(0), 0, int(os.environ.get("FEDVUL_FUZZ", 5000))
    for _ in range(tries):
        with suppress(Refused, EOFError):
            for message in decode_untrusted(receive(fuzzed(rng))[1], list[Message]):
                assert isinstance(message.sender, int) and isinstance(message.round, int)
                if isinstance(message.payload, Update):
                    assert all(torch.is_tensor(t) for part in message.payload.parts.values() for t in part.values())
            accepted += 1
    assert 0 < accepted < tries / 4
