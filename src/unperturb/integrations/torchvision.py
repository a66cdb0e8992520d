"""Any purifier as a transform of torchvision's v2."""

from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torchvision import tv_tensors
from torchvision.transforms import v2

from unperturb import defaults
from unperturb.defenses import Defense, purifier
from unperturb.images import from_pil, to_pil
from unperturb.pixels import to_bytes


class Purify(v2.Transform):  # type: ignore[misc]
    """Cleans PIL images and tensors of bytes or floats. Labels, boxes and masks pass through.

    It belongs before `Normalize`, and before any resizing if the attack was made at full size.
    """

    _transformed_types = (Image.Image, tv_tensors.Image, tv_tensors.Video, v2._utils.is_pure_tensor)

    def __init__(self, defense: Defense = defaults.DEFENSE, model: nn.Module | None = None) -> None:
        super().__init__()
        self.purifier = purifier(defense, model)

    @torch.no_grad()
    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        if isinstance(inpt, Image.Image):
            plain = inpt if inpt.mode in ("L", "RGB") else inpt.convert("RGB")
            return to_pil(self._cleaned(from_pil(plain)))
        cleaned = self._cleaned(inpt.as_subclass(Tensor))
        return (
            tv_tensors.wrap(cleaned, like=inpt)
            if isinstance(inpt, tv_tensors.TVTensor)
            else cleaned
        )

    def _cleaned(self, images: Tensor) -> Tensor:
        if images.dtype == torch.uint8:
            return to_bytes(self._cleaned(images / 255))
        cleaned: Tensor = self.purifier(images.reshape(-1, *images.shape[-3:]))
        return cleaned.reshape(images.shape)
