"""The demo's picture."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from torch import Tensor

from unperturb.drawing import COLOURS, save_png, show


def draw_demo(
    images: Tensor,
    captions: Sequence[str],
    notes: Sequence[str],
    unchanged: Sequence[bool],
    eps: float,
    path: Path,
) -> None:
    """Each argument has an entry for the original, the attacked and the cleaned image."""
    figure = Figure(figsize=(10.4, 3.2), layout="constrained")
    first, second, difference, last = figure.subplots(1, 4)
    titles = "Original", f"Attacked: {notes[1]}", f"Cleaned: {notes[2]}"
    panels = zip((first, second, last), images, titles, captions, unchanged, strict=True)
    for axes, image, title, caption, same in panels:
        show(axes, image, title)
        axes.set_xlabel(
            caption, color=COLOURS[0 if same else 1], weight="bold", parse_math=False, fontsize=11
        )
    show(difference, 0.5 + (images[1] - images[0]) / (2 * eps), f"Perturbation, ×{0.5 / eps:.0f}")
    save_png(figure, path)
