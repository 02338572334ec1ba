import pickle
from dataclasses import dataclass

import numpy as np
import pytest
import safetensors.torch
import torch

from fedvul import InputError, wire_type
from fedvul.core.codec import decode, encode, payload_bytes
from fedvul.core.spool import Spool


@wire_type("test_parcel")
@dataclass
class Parcel:
    content: object


def test_nested_values_round_trip():
    plain = Parcel({1: (None, True, "text"), (2, 3): [1.5, float("inf"), {"tensor": "0"}], "big": 2**80})
    assert decode(encode(plain)) == plain


def test_tensors_keep_dtype_shape_and_values_even_when_they_share_memory():
    base = torch.arange(12.0).view(3, 4)
    tensors = [base, base, base[1], base.T, torch.tensor(2.5), base.bfloat16(), torch.empty(0, 3)]
    blob = encode(tensors)
    torch.testing.assert_close(decode(blob), tensors, rtol=0, atol=0)
    assert len(safetensors.torch.load(blob)) == 6  # an ordinary safetensors file, with the repeat stored once
    np.testing.assert_array_equal(
        decode(encode(np.arange(4, dtype=np.int32))), np.arange(4, dtype=np.int32), strict=True
    )


def test_nothing_else_is_encoded_and_pickle_is_not_decoded():
    with pytest.raises(InputError, match="A set cannot be sent"):
        encode({1})
    with pytest.raises(ValueError):
        decode(pickle.dumps([1, 2]))
    with pytest.raises(InputError, match="already belongs to Parcel"):
        wire_type("test_parcel")(int)


def test_payload_bytes():
    assert payload_bytes(Parcel({"a": [torch.zeros(3), np.zeros(2)], "b": 7})) == 12 + 16


def test_a_spool_keeps_no_large_value_in_memory_and_leaves_no_file(tmp_path):
    spool, small, large = Spool(tmp_path, budget=100), torch.ones(5), [torch.rand(100) for _ in range(3)]
    for key, value in enumerate([small, *large]):
        spool.put(key, value)
    assert not list(tmp_path.iterdir())
    assert spool.take(0) is small
    for key in (2, 1, 3):
        taken = spool.take(key)
        assert taken is not large[key - 1] and torch.equal(taken, large[key - 1])
        assert key not in spool
