"""Seeding a piece of work by its position, so that it repeats whatever ran before it."""

import hashlib
import secrets
from collections.abc import Generator
from contextlib import contextmanager

import torch
from torch.backends import cudnn


def fresh_seed() -> int:
    return secrets.randbits(48)  # Short enough to survive any JSON reader.


def draw_seed() -> int:
    """A seed from PyTorch's global generator, for work that goes to another thread."""
    return int(torch.randint(2**62, ()))


@contextmanager
def seeded(seed: int, *position: object) -> Generator[None]:
    """Seed PyTorch from `seed` and `position`, and give the caller's random state back after."""
    digest = hashlib.sha256(repr((seed, *position)).encode()).digest()
    with torch.random.fork_rng(devices=range(torch.accelerator.device_count())):
        torch.manual_seed(int.from_bytes(digest[:7]))
        before, cudnn.deterministic = cudnn.deterministic, True
        try:
            yield
        finally:
            cudnn.deterministic = before
