from dataclasses import dataclass

import torch

from fedvul.core import tensors
from fedvul.core.errors import InputError
from fedvul.core.events import on
from fedvul.core.fields import option, scratch, section, server_state
from fedvul.core.tensors import Tensors
from fedvul.handlers.method import Method, Needs, register_method
from fedvul.handlers.protocol.events import StepGlobal, TaskPrepared, TrainLocally, UpdateReceived
from fedvul.models.base import ModelSettings
from fedvul.models.peft.base import PeftSettings


def head_shape(head: Tensors) -> tuple[int, int]:
    """Returns the numbers of classes and of inputs of a linear layer. A bias counts as one more input."""
    classes, width = next(tensor.shape for tensor in head.values() if tensor.dim() == 2)
    return classes, width + len(head) - 1


@register_method("ridge")
@dataclass
class Ridge(Method):
    """A closed-form head on a frozen encoder: exactly the pooled ridge regression, for any partition (Fed3R, AFL)."""

    penalty: float = option(0.01, "The L2 penalty, added once for the whole federation.", above=0)
    peft: PeftSettings = section("peft")
    model: ModelSettings = section("model")
    sums: Tensors = server_state(dict)
    counted: list[int] = server_state(list)
    asked_in: dict[int, int] = scratch(dict)  # by client, the round of its latest task

    defaults = {"peft.method": "head", "federate.total_round_num": 1}
    needs = {Needs.SYNCHRONOUS_ROUNDS, Needs.PLAIN_STEP, Needs.TRUSTED_PARTS}
    denies = {Needs.LOCAL_STEPS}
    content_with_mean = True

    def __post_init__(self) -> None:
        if self.peft.method != "head":
            raise InputError(f"{self.label} needs a frozen encoder: use peft.method head, not {self.peft.method}.")
        if not self.model.pretrained:
            raise InputError(f"{self.label} needs a pretrained encoder. Set model.type, or model.pretrained with it.")
        if self.model.long_functions == "windows":
            raise InputError(f"{self.label} has no head yet to choose among windows. Change model.long_functions.")

    @on(TaskPrepared)
    def expect_sums(self, event: TaskPrepared) -> None:
        classes, inputs = head_shape(event.task.base)
        shapes = {"gram": (inputs, inputs), "moments": (inputs, classes)}
        event.expected["sums"] = {
            name: torch.empty(shape, dtype=torch.float64, device="meta") for name, shape in shapes.items()
        }
        client, round = event.task.client, event.task.round
        event.weights["sums"] = float(client not in self.counted and self.asked_in.get(client) != round)
        self.asked_in[client] = round

    @on(TrainLocally)
    def summarise(self, event: TrainLocally) -> None:
        ctx = event.ctx
        classes, inputs = head_shape({name: ctx.start[name] for name in ctx.trainable})
        ctx.host.load(ctx.start)
        features = ctx.host.infer(ctx.data).pooled.double()
        features = torch.nn.functional.pad(features, (0, inputs - features.shape[1]), value=1.0)
        labels = torch.from_numpy(ctx.data.labels)
        weighted = features.T * torch.from_numpy(ctx.problem.example_weights(ctx.data.labels, ctx.census))
        targets = torch.nn.functional.one_hot(labels, classes).double()
        ctx.outputs["sums"], ctx.samples = {"gram": weighted @ features, "moments": weighted @ targets}, len(labels)

    @on(UpdateReceived)
    def count_once(self, event: UpdateReceived) -> None:
        client, sums = event.update.task.client, event.update.parts["sums"]
        if client not in self.counted:
            self.counted.append(client)
            self.sums = tensors.add(self.sums, sums) if self.sums else sums

    @on(StepGlobal)
    def solve(self, event: StepGlobal) -> Tensors:
        gram, moments = self.sums["gram"], self.sums["moments"]
        solution = torch.linalg.solve(gram + self.penalty * torch.eye(len(gram), dtype=gram.dtype), moments)
        return {
            name: (solution[: old.shape[1]].T if old.dim() == 2 else solution[-1]).float().contiguous()
            for name, old in event.server.model.items()
        }
