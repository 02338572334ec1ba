"""What a careful user of transformers and peft would write, with nothing of fedvul in it."""

from typing import Any

import torch

from benchmarks import workload
from benchmarks.workload import Workload

VIRTUAL_TOKENS = 20
#: These are the layers that fedvul trains. ModernBERT's classifier has a `head` below its last layer.
_LORA_LAYERS = {
    "modernbert": {"target_modules": ["Wqkv"], "modules_to_save": ["head"]},
    "llama": {"target_modules": ["q_proj", "v_proj"]},
}

#: Each function's token ids and label.
Shard = list[tuple[list[int], int]]


def load_model(work: Workload) -> Any:
    """T5 is its encoder alone, as in fedvul, although its sequence classifier would run the decoder too."""
    import peft
    import transformers

    is_t5 = "t5" in work.model
    loader = transformers.AutoModelForTokenClassification if is_t5 else transformers.AutoModelForSequenceClassification
    model = loader.from_pretrained(work.model, num_labels=2, dtype=torch.float32, use_kernels=False)
    if model.config.pad_token_id is None:
        model.config.pad_token_id = model.config.eos_token_id
    if work.scheme == "none":
        return model
    task, virtual = {"task_type": "TOKEN_CLS" if is_t5 else "SEQ_CLS"}, {"num_virtual_tokens": VIRTUAL_TOKENS}
    lora = {"r": workload.LORA_RANK, "lora_alpha": workload.LORA_ALPHA, "lora_dropout": workload.LORA_DROPOUT}
    lora |= _LORA_LAYERS.get(model.config.model_type, {})
    if work.layers:
        depth = model.config.num_hidden_layers
        lora["layers_to_transform"] = list(range(depth - work.layers, depth))
    configs = {  # LoHa's targets are BERT's and RoBERTa's
        "lora": peft.LoraConfig(**task, **lora, fan_in_fan_out="gpt2" in work.model),
        "loha": peft.LoHaConfig(**task, target_modules=["key", "value", "output.dense"]),
        "ia3": peft.IA3Config(**task),
        "ptuning_v1": peft.PromptEncoderConfig(**task, **virtual),
        "ptuning_v2": peft.PrefixTuningConfig(**task, **virtual, prefix_projection=True),
    }
    return peft.get_peft_model(model, configs[work.scheme])


def placed(model: Any, device: torch.device) -> Any:
    """On a GPU, frozen dense layers are stored as autocast would use them, so that no step converts them again."""
    from transformers.pytorch_utils import Conv1D

    for module in model.modules() if _halves(device) else ():
        if isinstance(module, torch.nn.Linear | Conv1D) and not module.weight.requires_grad:
            module.bfloat16()
    return model.to(device)


def _halves(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(False)  # as train.precision auto does


def trainable(model: Any) -> dict[str, torch.Tensor]:
    return {name: tensor for name, tensor in model.named_parameters() if tensor.requires_grad}


def train_epoch(model: Any, shard: Shard) -> None:
    model.train()
    optimizer = torch.optim.AdamW(trainable(model).values(), lr=workload.LEARNING_RATE, fused=True)
    for start in range(0, len(shard), workload.BATCH_SIZE):
        backpropagate(model, shard[start : start + workload.BATCH_SIZE])
        optimizer.step()
        optimizer.zero_grad()


def backpropagate(model: Any, batch: Shard) -> torch.Tensor:
    """Adds the gradients of a batch's mean loss, and returns its logits."""
    sequences, labels = zip(*batch, strict=True)
    targets, logits = torch.tensor(labels).to(model.device, non_blocking=True), _logits(model, sequences)
    torch.nn.functional.cross_entropy(logits, targets).backward()
    return logits.detach()


@torch.inference_mode()
def score(model: Any, shard: Shard) -> torch.Tensor:
    """In order of length, so that little is padding."""
    model.eval()
    sequences, size = sorted((ids for ids, _ in shard), key=len), 64 if model.device.type == "cuda" else 4
    return torch.cat([_logits(model, sequences[at : at + size]) for at in range(0, len(sequences), size)]).cpu()


def _logits(model: Any, sequences: Any) -> torch.Tensor:
    pad = model.config.pad_token_id
    ids = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, sequences)), batch_first=True, padding_value=pad)
    mask = torch.arange(ids.shape[1]) < torch.tensor(list(map(len, sequences)))[:, None]
    ids, mask = ids.to(model.device, non_blocking=True), mask.to(model.device, non_blocking=True)
    with torch.autocast(ids.device.type, torch.bfloat16, enabled=_halves(ids.device)):
        logits = model(input_ids=ids, attention_mask=mask.long()).logits.float()
    return logits if logits.dim() == 2 else (logits * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
