"""A round trip through a lossy image format: JPEG (Dziugaite et al., 2016), WebP or AVIF."""

from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from unperturb.defenses.gradients import with_gradient
from unperturb.defenses.lowpass import box_filter
from unperturb.defenses.soft_jpeg import soft_jpeg
from unperturb.errors import UnperturbError
from unperturb.images import encode, from_pil
from unperturb.modules import passes
from unperturb.pixels import to_bytes
from unperturb.specs import within
from unperturb.streams import ahead


class _Codec(nn.Module):
    def __init__(self, format: str, quality: int, **options: Any) -> None:
        super().__init__()
        within("quality", quality, 1, 100)
        self.format, self.quality, self.options = format, quality, options

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[1] not in (1, 3):
            raise UnperturbError(f"{self.format} needs 1 or 3 channels, not {images.shape[1]}.")
        return with_gradient(self._compress, images)

    def _compress(self, images: Tensor) -> Tensor:
        source = images.cpu()
        parts = [source[part] for part in passes(source)]
        # Pillow's codecs release the interpreter's lock, but threads cost more than one image does.
        results = (
            ahead(self._round_trips, parts) if len(parts) > 1 else map(self._round_trips, parts)
        )
        return torch.cat(list(results)).to(images.device).float().div_(255)

    def _round_trips(self, images: Tensor) -> Tensor:
        return torch.stack([self._round_trip(samples) for samples in to_bytes(images)])

    def _round_trip(self, samples: Tensor) -> Tensor:
        file = encode(samples, self.format, quality=self.quality, **self.options)
        image = Image.open(file, formats=[self.format])
        return from_pil(image.convert("L") if len(samples) == 1 else image)

    def stand_in(self, images: Tensor) -> Tensor:
        return box_filter(images, 3)


class Jpeg(_Codec):
    def __init__(self, *, quality: int = 50) -> None:
        super().__init__("JPEG", quality)

    def stand_in(self, images: Tensor) -> Tensor:
        return soft_jpeg(images, self.quality)


class Webp(_Codec):
    def __init__(self, *, quality: int = 30) -> None:
        super().__init__("WEBP", quality, method=2)


class Avif(_Codec):
    def __init__(self, *, quality: int = 30) -> None:
        # The encoder's output depends on its thread count, so that is fixed.
        super().__init__("AVIF", quality, speed=8, max_threads=1)
