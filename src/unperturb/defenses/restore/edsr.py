"""A residual network in the style of EDSR (Lim et al., 2017): no batch norm, and a long skip."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Residual(nn.Module):
    def __init__(self, width: int, smooth: bool = False) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.activation = nn.SiLU() if smooth else nn.ReLU(inplace=True)
        self.second = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.second(self.activation(self.first(x)))
        return x + change


class Halved(nn.Module):
    """Adds what `inner` makes of the maps at half their resolution."""

    def __init__(self, width: int, inner_width: int, inner: nn.Module) -> None:
        super().__init__()
        self.down = nn.Conv2d(width, inner_width, 3, stride=2, padding=1)
        self.inner = inner
        self.up = nn.ConvTranspose2d(inner_width, width, 2, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.up(self.inner(self.down(x)))
        return x + change[..., : x.shape[-2], : x.shape[-1]]


def _u_net(widths: list[int], depth: int) -> nn.Sequential:
    width, *deeper = widths
    blocks: list[nn.Module] = [Residual(width, smooth=True) for _ in range(depth)]
    if deeper:
        blocks.insert(depth // 2, Halved(width, deeper[0], _u_net(deeper, depth)))
    return nn.Sequential(*blocks)


def _descend(blocks: nn.Module, x: Tensor) -> Tensor:
    for block in blocks.children():
        if isinstance(block, Halved):
            return _descend(block.inner, block.down(x))
        x = block(x)
    return x


class Edsr(nn.Module):
    """Maps of any size to maps `scale` times as large.

    It works on blocks of `block`×`block` pixels, where convolutions are wide enough to run at full
    speed and see further. With `halvings` it is a U-Net, `depth` blocks at each resolution, which
    sees the whole of a small image and has a smooth gradient.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        width: int,
        depth: int,
        block: int,
        scale: int = 1,
        halvings: int = 0,
    ) -> None:
        super().__init__()
        self.block, self.scale = block, scale
        self.head = nn.Conv2d(inputs * block**2, width, 3, padding=1)
        self.body = (
            _u_net([width + i * width // 2 for i in range(halvings + 1)], depth)
            if halvings
            else nn.Sequential(*(Residual(width) for _ in range(depth)))
        )
        self.tail = nn.Conv2d(width, outputs * (block * scale) ** 2, 3, padding=1)
        self.to(memory_format=torch.channels_last)

    def _first(self, maps: Tensor) -> Tensor:
        height, width = maps.shape[-2:]
        padded = F.pad(maps, (0, -width % self.block, 0, -height % self.block), "replicate")
        blocks = F.pixel_unshuffle(padded, self.block)
        first: Tensor = self.head(blocks.contiguous(memory_format=torch.channels_last))
        return first

    def features(self, maps: Tensor) -> Tensor:
        features: Tensor = (first := self._first(maps)) + self.body(first)
        return features

    def coarsest(self, maps: Tensor) -> Tensor:
        """The features at the bottom of the U."""
        return _descend(self.body, self._first(maps))

    @property
    def bottom(self) -> nn.Module:
        """The part that gives those features."""
        return [self.body, *(m.inner for m in self.modules() if isinstance(m, Halved))][-1]

    def output(self, features: Tensor, like: Tensor) -> Tensor:
        maps = F.pixel_shuffle(self.tail(features), self.block * self.scale)
        return maps[..., : like.shape[-2] * self.scale, : like.shape[-1] * self.scale].float()

    def forward(self, maps: Tensor) -> Tensor:
        return self.output(self.features(maps), maps)

    @torch.no_grad()
    def double_scale(self) -> None:
        """Start the next scale from this one: each output pixel becomes four equal ones."""
        side, low = self.block * self.scale, self.tail
        self.tail = nn.Conv2d(low.in_channels, 4 * low.out_channels, 3, padding=1).to(low.weight)
        for new, old in zip(self.tail.parameters(), low.parameters(), strict=True):
            grid = old.unflatten(0, (-1, side, side))
            new.copy_(grid.repeat_interleave(2, 1).repeat_interleave(2, 2).flatten(0, 2))
        self.scale *= 2
