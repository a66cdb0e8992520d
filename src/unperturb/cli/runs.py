"""Choices that `purify` and `classify` make for the user."""

import torch

from unperturb import defaults
from unperturb.cli.terminal import complain
from unperturb.defenses import Purifier


def batch_size_for(purifier: Purifier, asked: int | None, device: torch.device) -> int:
    """Slow fits go one to a core, so that results and progress appear as they come."""
    if device.type != "cpu" or not any(s.method and s.method.slow for s in purifier.steps):
        return asked or defaults.BATCH_SIZE
    complain("This defense takes minutes for each photo; the default takes under a second.")
    return asked or torch.get_num_threads()
