import pytest
import torch

import fedvul
from fedvul.trainer.trainer import Trainer
from tests.checkpoints import ARCHITECTURES, FUNCTIONS
from tests.models.training import MIXED_LENGTHS, context, examples, logits_and_gradients, randomize

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("scheme", ["none", "lora", "ptuning_v2"])
@pytest.mark.parametrize("model", ARCHITECTURES)
def test_the_gpu_agrees_with_the_cpu(detector, model, scheme):
    pair = [detector(model, scheme, {"train.precision": "float32"}, device) for device in ("cuda", "cpu")]
    for built in pair:
        randomize(built)
    torch.testing.assert_close(*(logits_and_gradients(built, MIXED_LENGTHS) for built in pair), atol=1e-3, rtol=1e-3)


def test_a_step_never_synchronises(detector):
    class Strict:
        @fedvul.hook("on_epoch_start")
        def forbid(self, ctx):
            torch.cuda.set_sync_debug_mode("error")

        @fedvul.hook("on_epoch_end", before="check_loss")
        def allow(self, ctx):
            torch.cuda.set_sync_debug_mode("default")

    built = detector("bert", "lora", {"grad.grad_accum_count": 2, "grad.grad_clip": 1}, "cuda")
    ctx = context(built, examples(built, FUNCTIONS[:32]))
    try:
        Trainer([Strict()]).fit(ctx)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert ctx.steps == 2


def test_device_memory_is_flat_in_clients_and_rounds(small_run, small_bert):
    def peak(clients, rounds):
        torch.cuda.reset_peak_memory_stats()
        size = {"federate.client_num": clients, "federate.total_round_num": rounds, "demo.functions": 100}
        result = small_run(small_bert | size | {"use_gpu": True, "data.splitter": "iid", "dataloader.batch_size": 4})
        assert result.summary["device"].startswith("cuda")
        return torch.cuda.max_memory_allocated()

    assert max(peak(100, 2), peak(5, 50)) < 1.15 * peak(5, 2)
