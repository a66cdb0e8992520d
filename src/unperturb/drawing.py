"""What the pictures share. None of them touches pyplot's global state."""

import warnings
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from unperturb.files import writing
from unperturb.images import SOFTWARE

# Okabe and Ito's colours, which stay distinct under colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#882255")


def show(axes: Axes, image: Tensor, title: str) -> None:
    pixels = image.detach().cpu().expand(3, -1, -1).permute(1, 2, 0).clamp(0, 1)
    axes.imshow(pixels.numpy(), interpolation="antialiased")
    axes.set_title(title, parse_math=False, fontsize=11)
    axes.set(xticks=[], yticks=[], frame_on=False)


def tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def save_png(figure: Figure, path: Path) -> None:
    with writing(path) as file, warnings.catch_warnings(action="ignore"):  # Of missing glyphs.
        figure.savefig(file, format="png", dpi=100, metadata={"Software": SOFTWARE})
