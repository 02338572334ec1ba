from types import SimpleNamespace

import pytest
import torch

from fedvul import Refused
from fedvul.core.codec import payload_bytes
from fedvul.handlers.protocol.compression import Compression, CompressSettings
from tests.handlers.quadratic import federate, tampering, with_update


def compression(**settings):
    return Compression(CompressSettings(**settings))


@pytest.mark.parametrize(("dtype", "error", "size"), [("float16", 2**-11, 2000 + 16), ("int8", 1 / 254, 1000 + 16)])
@pytest.mark.parametrize("scale", [1e-9, 1, 1e7])
def test_rounding_stays_within_its_bound_at_any_scale(dtype, error, size, scale):
    delta = {"w": torch.randn(10, 100, generator=torch.Generator().manual_seed(0)) * scale}
    packed = compression(dtype=dtype).pack(delta)
    restored = compression(dtype=dtype).unpack(packed, delta)
    assert 0 < (restored["w"] - delta["w"]).abs().max() <= 1.01 * error * delta["w"].abs().max()
    assert payload_bytes(packed) == size


def test_top_k_keeps_the_largest_and_odd_tensors_survive():
    delta = {"w": torch.tensor([[1.0, -9], [3, 0.5]]), "one": torch.tensor(2.0), "zero": torch.zeros(3)}
    for dtype in ("float32", "float16", "int8"):
        method = compression(top_k=0.5, dtype=dtype)
        restored = method.unpack(method.pack(delta), delta)
        assert restored["w"].round().tolist() == [[0, -9], [3, 0]]
        assert (restored["one"].round().tolist(), restored["zero"].tolist()) == (2, [0, 0, 0])


def test_error_feedback_loses_nothing():
    method, generator = compression(top_k=0.1, dtype="int8"), torch.Generator().manual_seed(1)
    made = sent = torch.zeros(50)
    for _ in range(30):
        delta = {"w": torch.randn(50, generator=generator)}
        event = SimpleNamespace(parts={"delta": delta})
        method.shrink(event)
        made, sent = made + delta["w"], sent + method.unpack(event.parts["delta"], delta)["w"]
    torch.testing.assert_close(sent + method.unsent["w"], made)
    assert sent.count_nonzero() == 50


def test_an_entry_outside_its_tensor_is_refused():
    method, delta = compression(top_k=0.5), {"w": torch.ones(4)}
    for place in (-1, 4):
        with pytest.raises(Refused, match="outside the tensor"):
            method.unpack(method.pack(delta) | {"w/places": torch.tensor([0, place], dtype=torch.int32)}, delta)


def test_the_server_expects_the_packed_form():
    def unpacked(message):
        return [with_update(message, parts=message.payload.parts | {"delta": {"x": torch.ones(1), "y": torch.ones(1)}})]

    run = federate([1, 100, 7], {"compress.dtype": "int8"}, communicator=tampering(unpacked))
    assert run.x == pytest.approx([2.0])
    assert "'x/scales' is missing" in run.records[0]["rejected"][0]


def test_byte_counts_are_those_of_what_travels(small_run):
    keys = {"ngram.bits": 12, "demo.functions": 60}
    plain, small = small_run(keys), small_run(keys | {"compress.dtype": "int8", "compress.top_k": 0.25})
    assert plain.history[0]["bytes_up"] == 4 * 4 * 4097
    assert small.history[0]["bytes_up"] == 4 * ((1024 + 1) * (1 + 4) + (4 + 1) * 4)
    assert small.history[-1]["train_avg_loss"] == pytest.approx(plain.history[-1]["train_avg_loss"], abs=0.01)
