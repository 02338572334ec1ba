import json
import random
import tempfile
from contextlib import suppress

import psutil
import safetensors.torch
import torch

from fedvul import Refused
from fedvul.core.codec import content_of, decode, decode_file, decode_untrusted, encode, pieces
from fedvul.core.paging import release_pages, set_aside
from fedvul.core.spool import Spool
from fedvul.core.tensors import add, size_in_bytes
from tests.runtime.deployment.test_frames import mutated

ODD = {"half": torch.arange(3).bfloat16(), "one": torch.tensor(7), "none": torch.zeros(0, 2)}
ODD |= {"flags": torch.tensor([True, False, True]), "turned": torch.arange(6.0).view(2, 3).T}
ENTRIES = 10 << 20


def resident():
    return psutil.Process().memory_info().rss


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_a_tensor_that_is_set_aside_keeps_its_entries_and_its_changes_and_frees_its_memory(tmp_path):
    weight, others = torch.nn.Parameter(torch.ones(ENTRIES)), {name: own.clone() for name, own in ODD.items()}
    set_aside([weight, weight, *others.values()], tmp_path)
    place = weight.data_ptr()
    set_aside([weight], tmp_path)
    weight.detach().add_(1)
    before = resident()
    release_pages()
    assert before - resident() > 0.9 * weight.nbytes and not list(tmp_path.iterdir())
    assert weight.data_ptr() == place and weight.requires_grad and bool((weight == 2).all())
    assert_same(others, ODD)


def test_a_tensor_of_inference_mode_stays_one(tmp_path):
    with torch.inference_mode():
        tensor = torch.ones(ENTRIES // 2)
    set_aside([tensor], tmp_path)
    assert tensor.is_inference() and tensor.sum() == ENTRIES // 2


def test_every_way_of_reading_a_large_blob_gives_its_value(tmp_path):
    value, spool = ODD | {"large": torch.arange(float(ENTRIES // 2))}, Spool(tmp_path)
    with tempfile.TemporaryFile(dir=tmp_path) as file:
        file.writelines(pieces(value))
        file.flush()
        read, viewed = decode_file(file), decode(content_of(file))
    spool.put(1, value), spool.put(2, ODD | {"large": value["large"][1:]})
    second, first = spool.take(2), spool.take(1)
    release_pages()
    assert_same([read, viewed, first, second["large"]], [value, value, value, value["large"][1:]])


def test_a_fuzzed_blob_is_viewed_as_the_library_reads_it_or_is_refused():
    rng, blob, accepted = random.Random(0), encode(ODD), 0
    end = 8 + int.from_bytes(blob[:8], "little")
    for _ in range(1000):
        table = json.loads(blob[8:end])
        entry = table[name := rng.choice("01234")]
        if rng.random() < 0.5:
            table[name] = mutated(entry, rng)
        else:
            entry["data_offsets"][rng.randrange(2)] += rng.choice([0, 0, 1, -2, 8])
        text = json.dumps(table).encode()  # Its length is any, so the tensors are often out of alignment.
        changed = len(text).to_bytes(8, "little") + text + blob[end:] + rng.choice([b"", b"", b"", b"x"])
        with suppress(Refused):
            found = decode_untrusted(memoryview(bytearray(changed)), dict[str, torch.Tensor])
            assert_same(list(found.values()), [own for _, own in sorted(safetensors.torch.load(changed).items())])
            accepted += 1
    assert 100 < accepted < 400


def test_a_pass_over_a_mapped_model_leaves_little_of_it_in_memory(tmp_path):
    model = {str(number): torch.full([ENTRIES // 10], float(number)) for number in range(20)}
    set_aside(model.values(), tmp_path)
    doubled, before = add(model, model), resident()
    release_pages()
    assert before - resident() < size_in_bytes(model) / 2
    assert_same(doubled, {name: torch.full([ENTRIES // 10], 2.0 * int(name)) for name in model})
