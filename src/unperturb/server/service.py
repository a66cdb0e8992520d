"""What the server does with one defense, a batch at a time."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel
from torch import Tensor

from unperturb.batches import by_shape, labelled, purify_pictures
from unperturb.defenses import Defended
from unperturb.demonstration import demonstrate
from unperturb.images import Picture, png
from unperturb.modules import device_of
from unperturb.seeds import fresh_seed


class Label(BaseModel):
    label: int
    name: str
    confidence: float


class Panel(Label):
    picture: str
    """A PNG, as a data URL."""


@dataclass(frozen=True, eq=False)
class Service:
    defended: Defended
    eps: float

    def purify(self, pictures: Sequence[Picture]) -> list[Picture]:
        device = device_of(self.defended.model)
        return purify_pictures(self.defended.purifier, pictures, device, fresh_seed())

    def classify(self, images: Sequence[Tensor]) -> list[Label]:
        rows = by_shape(self.defended, images, device_of(self.defended.model))
        return [self._label(row) for row in rows]

    def compare(self, images: Sequence[Tensor]) -> list[list[Panel]]:
        device = device_of(self.defended.model)
        shown = (demonstrate(self.defended, image[None].to(device), self.eps) for image in images)
        return [list(map(self._panel, each.images, each.logits, strict=True)) for each in shown]

    def _label(self, logits: Tensor) -> Label:
        label, name, confidence = labelled(self.defended.model, logits)
        return Label(label=label, name=name, confidence=confidence)

    def _panel(self, image: Tensor, logits: Tensor) -> Panel:
        picture = f"data:image/png;base64,{base64.b64encode(png(Picture.of(image))).decode()}"
        return Panel(**self._label(logits).model_dump(), picture=picture)
