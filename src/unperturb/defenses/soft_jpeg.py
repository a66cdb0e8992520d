"""JPEG with its rounding softened, as a stand-in for attacks (Shin and Song, 2017)."""

import functools
import math

import torch
import torch.nn.functional as F
from PIL import JpegImagePlugin
from torch import Tensor

from unperturb.defenses.gradients import soft_round
from unperturb.images import encode

YCBCR = ((0.299, 0.587, 0.114), (-0.168736, -0.331264, 0.5), (0.5, -0.418688, -0.081312))


@functools.cache
def _tables(quality: int) -> list[list[int]]:
    """The encoder's own quantisation steps, for luma and for chroma."""
    file = encode(torch.zeros(3, 8, 8, dtype=torch.uint8), "JPEG", quality=quality)
    return list(JpegImagePlugin.JpegImageFile(file).quantization.values())


def _quantise(planes: Tensor, table: list[int]) -> Tensor:
    k = torch.arange(8.0, device=planes.device)
    dct = (k[:, None] * (2 * k + 1) * math.pi / 16).cos() / 2
    dct[0] /= math.sqrt(2)
    steps = planes.new_tensor(table).view(8, 8) / 255
    blocks = planes.unflatten(2, (-1, 8)).unflatten(4, (-1, 8)).transpose(3, 4)
    blocks = dct.T @ (soft_round(dct @ blocks @ dct.T / steps) * steps) @ dct
    return blocks.transpose(3, 4).reshape(planes.shape)


def soft_jpeg(images: Tensor, quality: int) -> Tensor:
    height, width = images.shape[-2:]
    luma_table, chroma_table = _tables(quality)
    x = F.pad(images, (0, -width % 16, 0, -height % 16), "replicate") - 128 / 255
    if images.shape[1] == 1:
        x = _quantise(x, luma_table)
    else:
        matrix = x.new_tensor(YCBCR)
        luma, chroma = torch.einsum("oc,nchw->nohw", matrix, x).split([1, 2], 1)
        chroma = _quantise(F.avg_pool2d(chroma, 2), chroma_table)
        planes = _quantise(luma, luma_table), F.interpolate(chroma, scale_factor=2, mode="bilinear")
        x = torch.einsum("oc,nchw->nohw", matrix.inverse(), torch.cat(planes, 1))
    return x[..., :height, :width] + 128 / 255
