"""The reference network: Ulyanov's encoder-decoder with skips, fed fixed noise.

One module holds an independent copy for each image of a group. The copies lie side by side along
the channel axis of a batch of one, so grouped convolutions and batch norm never mix them.
"""

import torch
from torch import Tensor, nn

from unperturb.defenses.dip.layers import reflect, upsample

WIDTHS = (16, 32, 64, 128, 128)
SKIP_WIDTH = 4
NOISE_CHANNELS = 3
NOISE_RANGE = 0.1
# Reflection padding and batch norm both need more than one pixel at the deepest level.
SMALLEST_SIDE = 4


class _Reflect(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return reflect(x)


def _norm(channels: int) -> nn.Module:
    return nn.BatchNorm2d(channels, track_running_stats=False)


def _block(copies: int, inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    # The norm that follows would cancel a bias.
    convolution = nn.Conv2d(
        copies * inputs,
        copies * outputs,
        kernel,
        stride,
        groups=copies,
        bias=False,
        device="meta",
    )
    padding = _Reflect() if kernel > 1 else nn.Identity()
    return nn.Sequential(
        padding, convolution, _norm(copies * outputs), nn.LeakyReLU(0.2, inplace=True)
    )


class _Level(nn.Module):
    def __init__(self, copies: int, inputs: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        width, *deeper = widths
        joined = SKIP_WIDTH + (deeper[0] if deeper else width)
        self.copies = copies
        self.skip = _block(copies, inputs, SKIP_WIDTH, 1)
        self.down = nn.Sequential(
            _block(copies, inputs, width, 3, stride=2),
            _block(copies, width, width, 3),
            _Level(copies, width, tuple(deeper)) if deeper else nn.Identity(),
        )
        self.up = nn.Sequential(
            _norm(copies * joined),
            _block(copies, joined, width, 3),
            _block(copies, width, width, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        deep = upsample(self.down(x), like=x)
        parts = [
            p.permute(0, 2, 3, 1).unflatten(3, (self.copies, -1)) for p in (self.skip(x), deep)
        ]
        joined: Tensor = self.up(torch.cat(parts, 4).flatten(3).permute(0, 3, 1, 2))
        return joined


class SkipNetwork(nn.Module):
    """Freshly initialised networks whose output has `shape`, one for each of its N images."""

    noise: Tensor

    def __init__(self, shape: torch.Size, generator: torch.Generator) -> None:
        super().__init__()
        copies, channels, height, width = self.shape = shape
        size = max(height, SMALLEST_SIDE), max(width, SMALLEST_SIDE)
        levels = min(size).bit_length() - 2
        self.body = _Level(copies, NOISE_CHANNELS, WIDTHS[:levels])
        self.head = nn.Conv2d(
            copies * WIDTHS[0], copies * channels, 1, groups=copies, device="meta"
        )
        # PyTorch's default initialisation, drawn from our generator: fits run in threads, which
        # would race for the global one.
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                bound = layer.to_empty(device="cpu").weight[0].numel() ** -0.5
                for parameter in layer.parameters():
                    nn.init.uniform_(parameter, -bound, bound, generator=generator)
        noise = torch.rand(1, copies * NOISE_CHANNELS, *size, generator=generator)
        self.register_buffer("noise", NOISE_RANGE * noise)

    def forward(self) -> Tensor:
        height, width = self.shape[-2:]
        logits: Tensor = self.head(self.body(self.noise))
        return logits[..., :height, :width].float().sigmoid().reshape(self.shape)
