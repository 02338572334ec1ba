"""The frozen vision tower encodes each image once, and the cache keeps the features."""

import hashlib
import io
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

import fedvul


class Tower:
    """The tower is not a module of the network, so it is neither adapted nor copied to the device for training."""

    def __init__(self, model: Any, merge_patches: Any, side: int) -> None:
        self._model, self._merge_patches, self._side = model.eval(), merge_patches, side
        sample = [tensor.flatten()[:: max(1, tensor.numel() // 257)] for tensor in model.state_dict().values()]
        self._identity = torch.cat(sample).float().numpy().tobytes() + str(side).encode()

    def features(self, image: Path, device: torch.device) -> np.ndarray:
        content = image.read_bytes()

        def write(file: IO[bytes]) -> None:
            with torch.no_grad(), torch.autocast(device.type, enabled=False):
                states = self._model.to(device)(self._pixels(image, content).to(device)).last_hidden_state
            np.save(file, self._merge_patches(states)[0].half().cpu().numpy())

        return np.load(io.BytesIO(fedvul.cached("images", hashlib.sha256(self._identity + content).digest(), write)))

    def _pixels(self, image: Path, content: bytes) -> torch.Tensor:
        from PIL import Image, ImageOps

        try:
            picture = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
            if picture.mode.startswith("I"):  # 16 bits, which a plain conversion would clip to white
                picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
            square = picture.convert("RGB").resize((self._side, self._side), Image.Resampling.LANCZOS)
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise fedvul.InputError(f"{image} is not a readable image. Replace it, or remove its rows.") from error
        return torch.from_numpy(np.array(square)).permute(2, 0, 1)[None] / 127.5 - 1
