"""A site that trains a linear regression with NumPy. It imports neither PyTorch nor fedvul.

    python numpy_site.py KIT DEPLOYMENT_JSON DATA_CSV

The server runs `model.type lr` on a regression. Each line of the CSV has an example's inputs and then its target.
Unlike a full site, this one does not reconnect or keep a journal. The rest of this text specifies the protocol.

The stream
----------
A site opens one bidirectional gRPC stream, `/fedvul.Federation/Session`, under mutual TLS with its kit. The stream
carries raw bytes, with no protocol buffers. Each item is a frame: the byte `H` or `D`, the CRC-32 of the content in
four little-endian bytes, and the content. A transfer is an `H` frame with a JSON header, whose `size` is the length of
the body, followed by the body in `D` frames. Every `D` frame but the last holds exactly 256 KiB.

- The site first sends a hello, with no body. Its header has `protocol` (1), `name`, `run` (empty for a site that
  remembers nothing) and `terms`. The terms must equal those that the server writes to deployment.json. By sending
  them, the site says that it trains that model on data prepared that way.
- The server sends orders, one at a time. An order's header has `run`, `session`, `resumed_from`, `committed`,
  `sequence`, `sender`, `receiver` and `round`, and its body is one payload. The server's address is 0.
- The site sends one answer for each order. Its header has the order's `sequence`. Its body is a list, which may be
  empty, of `message` records with `sender`, `receiver`, `round`, `time` and `payload`.

The server ends the stream when the run is over.

Resuming, which is optional
---------------------------
Each end may put JSON with `features`, `facts` and `heartbeat` in the stream's metadata, under `fedvul-greeting`. If
both list the feature `resume`:

- Each sends a `B` frame with `{"received": N}` after reading data, and twice in the shorter heartbeat. N counts the
  content of the stream's `D` frames so far, and a sender waits for it. A site may add a `note`.
- A header may offer its body as `parts`, a list of `[SHA-256, size]`; an answer has one part. The receiver replies with
  the header `{"held": [...], "size": 0}`, which says how many leading bytes of each it has. The rest follows in `D`
  frames of any size up to 1 MiB.

A body
------
A body is one safetensors blob. Its metadata entry `tree` is JSON, in which numbers, text, booleans, null and lists
stand for themselves. Anything else is an object with one entry:

    {"tensor": NAME}                           that tensor of the blob, as part of a model
    {"array": NAME}                            the same, as counts
    {"bytes": NAME}                            the same, as raw bytes
    {"dict": [[KEY, VALUE], ...]}              a mapping
    {"tuple": [...]}                           a tuple
    {"record": [WIRE_NAME, {FIELD: VALUE}]}    a payload

The payloads
------------
- `start` is answered by `join_in`, with `samples`, `census` (the class counts, if the task has classes) and `facts`.
- `train` has `slot`, `draw`, `model`, `buffers`, `census` and `parts`. It is answered by `update`, with `slot`,
  `parts`, `weight`, `samples`, `steps` and `loss_sum`. The parts are `delta` (the trained model minus the received one,
  in float32) and `buffers`.
- `evaluate` has `model`. It is answered by `metrics`, whose `counts` have the form of the task's `blank_tally` or are
  empty.
- `next_stage` has `stage` and `kept`. Its answer is an empty list.
- `outcome` has `best` (the chosen round with its `model`), `model_sha256`, `train_samples` and `synthetic`. It is
  answered by `test_counts`, whose `counts` may be empty.

Methods can add parts and payloads of their own. Ignore fields that you do not know. FederatedScope's `model_para` is
`train` or `update` here, its `finish` is `outcome`, and a site's kit replaces `assign_client_id`.
"""

import json
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import grpc
import numpy as np
import safetensors.numpy

CHUNK = 1 << 18
KIT_FILES = ("ca.pem", "key.pem", "cert.pem")
STEPS, RATE = 5, 0.1


class Regression:
    """Each method answers the message of its name."""

    def __init__(self, table: np.ndarray) -> None:
        tenth = len(table) // 10
        self.test_rows, self.val_rows, self.train_rows = np.split(table, [tenth, 2 * tenth])

    def start(self) -> tuple[str, dict]:
        return "join_in", {"samples": len(self.train_rows), "census": {}, "facts": {}}

    def train(self, slot: int, model: dict, **_: Any) -> tuple[str, dict]:
        trained, loss, size = {name: array.copy() for name, array in model.items()}, 0.0, len(self.train_rows)
        for _step in range(STEPS):
            errors = errors_of(trained, self.train_rows)
            trained["fc.weight"] -= RATE * 2 * errors @ self.train_rows[:, :-1] / size
            trained["fc.bias"] -= RATE * 2 * errors.mean()
            loss += float(errors @ errors)
        parts = {"delta": {name: Weights(trained[name] - model[name]) for name in model}, "buffers": {}}
        work = {"weight": size, "samples": STEPS * size, "steps": STEPS, "loss_sum": loss}
        return "update", {"slot": slot, "parts": parts, **work}

    def evaluate(self, model: dict, **_: Any) -> tuple[str, dict]:
        return "metrics", {"counts": tally(model, self.val_rows)}

    def outcome(self, best: tuple[str, dict], **_: Any) -> tuple[str, dict]:
        model = best[1]["model"]
        print(json.dumps({name: array.tolist() for name, array in model.items()}))
        return "test_counts", {"counts": tally(model, self.test_rows)}


def errors_of(model: dict, rows: np.ndarray) -> np.ndarray:
    return rows[:, :-1] @ model["fc.weight"][0] + model["fc.bias"][0] - rows[:, -1]


def tally(model: dict, rows: np.ndarray) -> dict:
    errors = errors_of(model, rows)
    return {"total": np.array([len(rows)]), "errors": np.array([errors @ errors, np.abs(errors).sum()])}


class Weights:
    """Marks an array as part of a model, where a bare one is counts."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array


def encode(value: Any) -> bytes:
    """A tuple stands for a record: its wire name and its fields."""
    arrays: dict[str, np.ndarray] = {}

    def tree(part: Any) -> Any:
        if isinstance(part, Weights | np.ndarray):
            arrays[name := str(len(arrays))] = getattr(part, "array", part)
            return {"tensor" if isinstance(part, Weights) else "array": name}
        if isinstance(part, tuple):
            return {"record": [part[0], {name: tree(item) for name, item in part[1].items()}]}
        if isinstance(part, dict):
            return {"dict": [[name, tree(item)] for name, item in part.items()]}
        return list(map(tree, part)) if isinstance(part, list) else part

    structure = json.dumps(tree(value))
    return safetensors.numpy.save(arrays, {"tree": structure})


def decode(blob: bytes) -> Any:
    arrays = safetensors.numpy.load(blob)

    def value(tree: Any) -> Any:
        match tree:
            case {"tensor": name} | {"array": name}:
                return arrays[name]
            case {"record": [name, fields]}:
                return name, {key: value(item) for key, item in fields.items()}
            case {"dict": pairs}:
                return {value(key): value(item) for key, item in pairs}
            case {"tuple": items} | [*items]:
                return list(map(value, items))
        return tree

    return value(json.loads(json.loads(blob[8 : 8 + int.from_bytes(blob[:8], "little")])["__metadata__"]["tree"]))


def frames_of(header: dict, body: bytes = b"") -> Iterator[bytes]:
    chunks = [(b"D", body[start : start + CHUNK]) for start in range(0, len(body), CHUNK)]
    for kind, content in [(b"H", json.dumps(header | {"size": len(body)}).encode()), *chunks]:
        yield kind + zlib.crc32(content).to_bytes(4, "little") + content


def content_of(frame: bytes) -> bytes:
    if zlib.crc32(frame[5:]) != int.from_bytes(frame[1:5], "little"):
        raise ValueError("A frame was damaged on the way.")
    return frame[5:]


def take_part(kit: Path, terms: dict, site: Regression) -> None:
    about = json.loads((kit / "kit.json").read_text())
    credentials = grpc.ssl_channel_credentials(*((kit / name).read_bytes() for name in KIT_FILES))
    channel = grpc.secure_channel(f"{about['hosts'][0]}:{about['port']}", credentials, [("grpc.enable_http_proxy", 0)])
    messages: SimpleQueue = SimpleQueue()
    messages.put(frames_of({"protocol": 1, "name": "", "run": "", "terms": terms}))
    outgoing = (frame for frames in iter(messages.get, None) for frame in frames)
    incoming = map(content_of, channel.stream_stream("/fedvul.Federation/Session")(outgoing, wait_for_ready=True))
    try:
        for order in map(json.loads, incoming):
            name, fields = decode(b"".join(next(incoming) for _ in range(0, order["size"], CHUNK)))
            if name not in ("start", "train", "evaluate", "outcome"):
                raise ValueError(f"This site cannot answer a {name} message.")
            address = {"sender": order["receiver"], "receiver": 0, "round": order["round"], "time": 0.0}
            reply = ("message", address | {"payload": getattr(site, name)(**fields)})
            messages.put(frames_of({"sequence": order["sequence"]}, encode([reply])))
    finally:
        messages.put(None)


if __name__ == "__main__":
    kit, deployment, data = map(Path, sys.argv[1:])
    take_part(kit, json.loads(deployment.read_text())["terms"], Regression(np.loadtxt(data, delimiter=",")))
