"""Low-rank adapters need care in aggregation, since the mean of the factors is not the mean of their products.

Both methods here join a run through peft.method and lora.aggregation, not by being listed in federate.method.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch.nn.functional import pad

from fedvul.core import tensors
from fedvul.core.events import on
from fedvul.core.fields import scratch, section
from fedvul.core.tensors import RunningMean, Tensors
from fedvul.handlers.method import Method, Needs, register_method
from fedvul.handlers.protocol import events
from fedvul.models.peft.lora import Lora


def lora_pairs(model: Tensors) -> Iterator[tuple[str, str]]:
    """Yields the names of B, [out, rank], and A, [rank, in], for each layer in which both are trained and shared."""
    pairs = ((name.replace(".lora_A.", ".lora_B."), name) for name in model if ".lora_A." in name)
    return (pair for pair in pairs if pair[0] in model)


def products(model: Tensors) -> Tensors:
    """Returns each adapted layer's change of weight, without the constant scale."""
    dense = {a: model[b] @ model[a] for b, a in lora_pairs(model)}
    for name in (name for name in model if ".hada_w1_a." in name):
        factors = [name.replace("w1_a", part) for part in ("w1_a", "w1_b", "w2_a", "w2_b")]
        if model.keys() >= set(factors):  # none of them is private
            w1a, w1b, w2a, w2b = (model[factor] for factor in factors)
            dense[name] = (w1a @ w1b) * (w2a @ w2b)
    return dense


def with_rank(model: Tensors, rank: int) -> Tensors:
    """Returns the factors, cut or padded with zeros. Padding stays zero: each factor's gradient has the other in it."""
    resized = {}
    for b, a in lora_pairs(model):
        extra = rank - len(model[a])
        resized[b], resized[a] = pad(model[b], (0, extra)), pad(model[a], (0, 0, 0, extra))
    return resized


@register_method("factor_error")
@dataclass
class FactorError(Method):
    """Logs how far the aggregate's product is from the mean of the clients'. Joins by itself under LoRA and LoHa."""

    mean_product: RunningMean = scratch(RunningMean)

    is_companion = True
    content_with_mean = True  # it logs nothing then

    @on(events.UpdateReceived)
    def include_product(self, event: events.UpdateReceived) -> None:
        if not event.update.is_mean:
            self.mean_product.include(products(event.update.trained_model()), event.update.weight)

    @on(events.ModelStepped)
    def log_error(self, event: events.ModelStepped) -> None:
        if not self.mean_product.weight:
            return
        wanted, self.mean_product = self.mean_product.result(), RunningMean()
        error = tensors.subtract(products(tensors.add(event.previous, event.delta)), wanted)
        size = tensors.dot(wanted, wanted)  # nothing when A is frozen, and the mean of B is then exact
        event.record["aggregation_error"] = math.sqrt(tensors.dot(error, error) / size) if size else 0.0


@register_method("factor_svd")
@dataclass
class FactorSvd(Method):
    """The best low-rank fit to the mean product, as in FlexLoRA (Bai et al., 2024). Joins by lora.aggregation svd."""

    lora: Lora = section("lora")

    is_companion = True
    needs = {Needs.SYNCHRONOUS_ROUNDS, Needs.INDIVIDUAL_UPDATES, Needs.PLAIN_STEP}
    denies = {Needs.STABLE_COORDINATES}

    @property
    def label(self) -> str:
        return "lora.aggregation svd"

    @on(events.Joining)
    def declare_rank(self, event: events.Joining) -> None:
        event.facts["rank"] = self.lora.r

    @on(events.Dispatch)
    def send_leading_components(self, event: events.Dispatch) -> Tensors:
        declared = event.server.members[event.client].facts.get("rank")
        rank = declared if type(declared) is int and 0 < declared < self.lora.r else self.lora.r
        return event.server.model | with_rank(event.server.model, rank)

    @on(events.TaskReceived, order=-1)  # before any method loads the model
    def widen_to_host(self, event: events.TaskReceived) -> None:
        resident = event.client.host.trainable
        _, a = next(lora_pairs(event.model))
        event.model.update(with_rank(event.model, len(resident[a])))

    @on(events.UpdateReady)
    def narrow_to_own_rank(self, event: events.UpdateReady) -> None:
        event.parts["delta"].update(with_rank(event.parts["delta"], self.lora.r))

    @on(events.Aggregate)
    def refactor(self, event: events.Aggregate) -> Tensors:
        model, total = event.server.model, sum(update.weight for update in event.updates)
        trained = [(update.trained_model(), update.weight / total) for update in event.updates]
        factors = {}
        for b, a in lora_pairs(model):
            # The global A comes along with a B of zero, so that there are always enough directions to fill the rank.
            left = torch.cat([*(share * own[b] for own, share in trained), torch.zeros_like(model[b])], dim=1)
            right = torch.cat([*(own[a] for own, _ in trained), model[a]])
            factors[b], factors[a] = truncated_product(left, right, self.lora.r)
        others = [name for name in model if name not in factors]
        rest = tensors.mean(({name: own[name] for name in others}, share) for own, share in trained)
        return tensors.subtract({name: (factors | rest)[name] for name in model}, model)


def truncated_product(left: torch.Tensor, right: torch.Tensor, rank: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns U S and V^T of the product's leading components, found from a small core and not the dense product."""
    (basis_out, core_out), (basis_in, core_in) = torch.linalg.qr(left.double()), torch.linalg.qr(right.double().T)
    u, singular, v_t = torch.linalg.svd(core_out @ core_in.T, full_matrices=False)
    b, a = basis_out @ (u * singular), v_t @ basis_in.T
    extra = rank - len(a)
    return pad(b, (0, extra)).float().contiguous(), pad(a, (0, 0, 0, extra)).float().contiguous()
