"""An adapter as a folder that `peft.PeftModel.from_pretrained` loads."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import safetensors.torch


def export_adapter(model: Any, adapter_config: Any, new_modules: list[str], task: str, folder: Path) -> None:
    config = deepcopy(adapter_config)
    config.task_type = task
    config.base_model_name_or_path = model.name_or_path
    config.inference_mode = True
    # peft saves whole modules, and a head's layers go with the head.
    config.modules_to_save = [
        name for name in new_modules if not any(name.startswith(f"{outer}.") for outer in new_modules)
    ]
    config.save_pretrained(str(folder))
    tensors = {
        f"base_model.model.{name.replace('.default', '')}": tensor.detach().float().cpu().contiguous()
        for name, tensor in model.named_parameters()
        if ".default" in name or name.startswith(tuple(f"{module}." for module in new_modules))
    }
    (folder / "adapter_model.safetensors").write_bytes(safetensors.torch.save(tensors, {"format": "pt"}))
