import pytest
import torch

from fedvul.core.tensors import non_finite


@pytest.mark.parametrize("entries", [[1, torch.nan], [torch.inf, -torch.inf], [-torch.inf]])
def test_a_tensor_is_non_finite_by_its_entries_and_not_by_their_sum(entries):
    sound = {"large": torch.full((4,), 3e38), "empty": torch.zeros(0), "whole": torch.arange(3)}
    assert non_finite(sound) is None
    assert non_finite(sound | {"broken": torch.tensor(entries)}) == "broken"
