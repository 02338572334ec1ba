import re

import numpy as np
import pytest
import torch

from fedvul import InputError
from fedvul.models.hashing import HashedNgrams
from fedvul.models.windows import Windowing
from tests.checkpoints import FUNCTIONS
from tests.models.training import batch_of, logits_and_gradients, randomize


def test_ngram_features_are_the_distinct_runs():
    [encoded] = HashedNgrams(order=3, bits=24).encode(["a b a b c"])
    assert len(encoded.sequences[0]) == len({"a", "b", "c", "ab", "ba", "bc", "aba", "bab", "abc"})


def test_ngram_ids_never_change():
    """Exported models depend on them. CRC-32 of "a" is 0xE8B7BE43."""
    [encoded] = HashedNgrams(order=1, bits=18).encode(["a"])
    assert encoded.sequences[0].tolist() == [((0xE8B7BE43 + 1) * 0x9E3779B97F4A7C15 % 2**64) >> 46]


@pytest.mark.parametrize("model", ["ngram", "bilstm", "bert", "gpt2"])
def test_layout_changes_a_score_only_under_verbatim(detector, model):
    code = FUNCTIONS[3]
    reindented = "/* a note */\r\n" + re.sub(r"\n[ \t]*", "\n\n\t", code)
    for representation, same in (("raw", True), ("verbatim", False)):
        built = detector(model, overrides={"data.representation": representation})
        randomize(built)
        assert (built.score(code) == built.score(reindented)) == same


def test_bilstm_is_torchs_bidirectional_lstm(detector):
    built = detector("bilstm")
    network, reference = built.host.network.eval(), torch.nn.LSTM(64, 64, batch_first=True, bidirectional=True)
    backward = {f"{name}_reverse": tensor for name, tensor in network.leftward.state_dict().items()}
    reference.load_state_dict(network.rightward.state_dict() | backward)
    batch = batch_of(built, ["a = b ;", FUNCTIONS[0]])
    states, _ = reference(network.embedding(torch.tensor(batch.sequences[0]))[None])
    torch.testing.assert_close(network(batch).pooled[0], states[0].amax(0))


@pytest.mark.parametrize("model", ["ngram", "bilstm"])
def test_a_light_model_runs_in_bfloat16(detector, model):
    full, half = detector(model), detector(model, overrides={"train.precision": "bfloat16"})
    randomize(full)
    randomize(half)
    torch.testing.assert_close(*(logits_and_gradients(one, FUNCTIONS[:4]) for one in (half, full)), atol=0.02, rtol=0)


def test_a_transformers_dropout_key_is_not_silently_ignored(detector):
    with pytest.raises(InputError, match=r"model\.dropout is for transformers.*fedvul config bilstm"):
        detector("bilstm", overrides={"model.dropout": 0.5})


@pytest.mark.parametrize(
    ("policy", "length", "expected", "cut"),
    [
        ("head", 4, [[0, 1, 2, 3]], False),
        ("head", 5, [[0, 1, 2, 3]], True),
        ("head_tail", 7, [[0, 1, 5, 6]], True),
        ("windows", 5, [[0, 1, 2, 3], [1, 2, 3, 4]], False),
        ("windows", 12, [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11]], False),
        ("windows", 14, [[0, 1, 2, 3], [5, 6, 7, 8], [10, 11, 12, 13]], True),
    ],
)
def test_long_functions(policy, length, expected, cut):
    encoded = Windowing(4, policy, 3, before=(-1,), after=(-2,)).fit(list(range(length)))
    assert encoded == ([[-1, *window, -2] for window in expected], cut)


def test_windows_leave_nothing_out_unless_they_say_so():
    for room, length in np.random.default_rng(0).integers(1, 90, (300, 2)):
        windows, cut = Windowing(room, "windows", 5).fit(list(range(length)))
        assert cut == (len({token for window in windows for token in window}) < length)
