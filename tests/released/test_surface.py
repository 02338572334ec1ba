"""`0.1.0.json` is what that release offered. Later ones may add to it, and must keep all of it. It is never edited."""

import json
import time
from contextlib import closing
from pathlib import Path
from queue import SimpleQueue
from zlib import crc32

import pytest

import fedvul
from tests.released.command import free_port, started
from tests.released.surface import SMALL, SOURCE, losses, parameters, records, surface

RELEASED = json.loads(Path(__file__).with_name("0.1.0.json").read_text())

#: The triggers, each with the hooks by which a plug-in can place its own.
HOOKS = {
    "on_fit_start": ("load_model", "plan_batches", "make_optimizer"),
    "on_epoch_start": (),
    "on_batch_start": ("load_batch",),
    "on_batch_forward": ("forward", "loss"),
    "on_batch_backward": ("backward",),
    "on_before_step": ("fill_gradients",),
    "on_batch_end": ("clip", "step"),
    "on_epoch_end": ("check_loss",),
    "on_fit_end": (),
}


def test_everything_that_was_released_is_still_offered(tmp_path):
    lost = losses(RELEASED, surface(tmp_path))
    assert not lost, "\n".join(lost)


def test_hooks_keep_their_triggers_and_names(tmp_path):
    places, fired = [(trigger, name) for trigger, names in HOOKS.items() for name in names or [None]], []

    def hook(trigger, name):
        return fedvul.hook(trigger, before=name)(lambda self, ctx: fired.append((trigger, name)))

    hooks = {f"hook_{number}": hook(*place) for number, place in enumerate(places)}
    fedvul.register_method("released_hooks")(type("Hooks", (fedvul.Method,), hooks))
    fedvul.run(SMALL | {"data.type": "toy", "toy.rows": 10, "federate.method": "released_hooks", "outdir": tmp_path})
    assert fired == places


def test_the_keywords_that_no_signature_shows_are_still_taken(tmp_path):
    fedvul.option(1, "A number.", at_least=0, above=0, at_most=2, below=2)
    (tmp_path / "greet.c").write_text(SOURCE)
    detector = fedvul.load(Path(__file__).parents[1] / "formats" / "run-v1")
    defaults = {"include": (), "exclude": (), "gitignore": True, "max_size": 10.0, "diff": None, "baseline": None}
    defaults |= {"max_fpr": None, "threshold": 0, "windows": True, "top": 0, "lines": 3, "cache": True}
    assert detector.scan(tmp_path, **defaults).findings == detector.scan(tmp_path, threshold=0).findings != []


@pytest.mark.parametrize(
    ("function", "is_kept"),
    [
        (lambda a, b=1, *, c=2: None, True),
        (lambda a=0, b=1, c=2, d=3, *, e=4, **more: None, True),
        (lambda a, *, c=2: None, False),
        (lambda renamed, b=1, *, c=2: None, False),
        (lambda a, new=0, b=1, *, c=2: None, False),
        (lambda a, *, b=1, c=2: None, False),
        (lambda a, b, *, c=2: None, False),
        (lambda a, b=1, *, c=3: None, False),
        (lambda a, b=1, *, c=2, new: None, False),
    ],
)
def test_a_signature_may_only_grow(function, is_kept):
    old, new = ({"f": {"parameters": parameters(one)}} for one in (lambda a, b=1, *, c=2: None, function))
    assert (not losses(old, new)) == is_kept


@pytest.mark.parametrize(
    ("name", "facts"),
    [
        ("fedvul.Detector.card", None),
        ("fedvul.InputError", {"bases": ["Exception"]}),
        ("$ fedvul scan", {"required": ["argument 1", "--model", "--new"]}),
        ("$ fedvul scan --lines", {"takes": "a value", "default": "5"}),
        ("key eval.threshold", {"default": "mcc", "choices": ["mcc", "f1"], "per_client": True}),
        ("wire update", {"fields": ["slot", "parts"]}),
    ],
)
def test_a_loss_is_named(name, facts):
    changed = {key: own for key, own in (RELEASED | {name: facts, "an addition": {}}).items() if own is not None}
    (loss,) = losses(RELEASED, changed)
    assert loss.startswith(name)


@pytest.mark.integration
def test_a_server_answers_the_released_hello_on_the_released_grpc_method(tmp_path):
    import grpc

    port, terms = free_port(), tmp_path / "deployment.json"
    keys = ["data.type=toy", "federate.client_num=1", f"distribute.server_port={port}", f"outdir={tmp_path}"]
    with started("server", *keys) as server:
        while not terms.exists():
            assert server.poll() is None
            time.sleep(0.05)
        hello = {"protocol": 1, "name": "site", "run": "", "terms": json.loads(terms.read_text())["terms"], "size": 0}
        content, frames = json.dumps(hello).encode(), SimpleQueue()
        frames.put(b"H" + crc32(content).to_bytes(4, "little") + content)
        with closing(grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])) as channel:
            session = channel.stream_stream("/fedvul.Federation/Session")
            try:
                answers = session(iter(frames.get, None), wait_for_ready=True, timeout=60)
                header, body = next(answers), next(answers)
            finally:
                frames.put(None)
    assert header[:5] == b"H" + crc32(header[5:]).to_bytes(4, "little")
    assert body[:5] == b"D" + crc32(body[5:]).to_bytes(4, "little")
    fields = {"run", "session", "resumed_from", "committed", "sequence", "sender", "receiver", "round", "size"}
    assert json.loads(header[5:]).keys() >= fields
    assert records(body[5:]) == {"start": {}}
