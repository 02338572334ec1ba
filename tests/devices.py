"""Watching what code asks of a device."""

import gc
import weakref
from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import fedvul
from fedvul.trainer.trainer import Trainer


class _NoBlockingCopies(TorchDispatchMode):
    """The meta device has no values, so reading one raises. A copy to a GPU waits too, unless it is told not to."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        result = operator(*args, **kwargs)
        from_cpu = any(torch.is_tensor(one) and one.is_cpu and one.dim() for one in tree_leaves((args, kwargs)))
        if from_cpu and any(torch.is_tensor(one) and one.is_meta for one in tree_leaves(result)):
            assert kwargs.get("non_blocking"), f"{operator} would wait for a copy to the device"
        return result


@contextmanager
def no_waiting(device):
    """Raises at whatever waits for a GPU, or would if the meta device were one."""
    if device == "meta":
        with _NoBlockingCopies():
            yield
        return
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def fit_without_waiting(ctx, plugins=()):
    class Unread:
        @fedvul.hook("on_epoch_end", instead_of="check_loss")
        def skip(self, ctx):
            pass

    class Watched(Trainer):
        def _step(self, ctx, batches):
            with no_waiting(ctx.host.device.type):
                super()._step(ctx, batches)

    Watched([Unread(), *plugins]).fit(ctx)


class _LiveTensors(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.live, self.peak = {}, 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        given = {one.untyped_storage().data_ptr() for one in tree_leaves((args, kwargs)) if torch.is_tensor(one)}
        for storage in (one.untyped_storage() for one in tree_leaves(result) if torch.is_tensor(one)):
            if (address := storage.data_ptr()) not in given:
                self.live[address] = storage.nbytes()
                weakref.finalize(storage, self.live.pop, address, None)
        self.peak = max(self.peak, sum(self.live.values()))
        return result


def peak_bytes(action, device):
    """The most bytes that tensors made by the action hold at one time."""
    if device == "cuda":
        gc.collect()  # or an earlier model could be freed meanwhile
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        action()
        return torch.cuda.max_memory_allocated() - before
    with _LiveTensors() as tensors:
        action()
    return tensors.peak
