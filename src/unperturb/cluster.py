"""Sharing work among the processes that `torchrun` started. Alone, each function does nothing.

Work is shared only inside `joined`, so a user's own distributed program is left to itself.
"""

import itertools
import os
from collections.abc import Generator, Iterable, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import PrefixStore  # type: ignore[attr-defined]
from torch.distributed.rendezvous import rendezvous

from unperturb.launch import launched

# One process may wait for another's reference fit or adaptive attack.
PATIENCE = timedelta(days=1)

_place = ContextVar("place", default=(0, 1))


@contextmanager
def joined() -> Generator[None]:
    """Join the other processes, if there are any."""
    if not launched() or size() > 1:
        yield
        return
    if count := torch.accelerator.device_count():
        torch.accelerator.set_device_index(int(os.environ.get("LOCAL_RANK", 0)) % count)
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    # After torchrun restarts its workers, the store still holds the addresses of the dead ones.
    store, index, total = next(rendezvous("env://", timeout=PATIENCE))
    store = PrefixStore(f"attempt {os.environ.get('TORCHELASTIC_RESTART_COUNT')}", store)
    dist.init_process_group(backend, store=store, rank=index, world_size=total, timeout=PATIENCE)
    try:
        with _place.set((index, total)):
            yield
    finally:
        dist.destroy_process_group()


def rank() -> int:
    return _place.get()[0]


def size() -> int:
    return _place.get()[1]


def leads() -> bool:
    """Whether this is the process that writes shared files and speaks to the user."""
    return rank() == 0


def gathered[T](value: T) -> list[T]:
    """Every process's `value`, by rank. Each waits here for all the others."""
    if size() == 1:
        return [value]
    values: list[Any] = [None] * size()
    dist.all_gather_object(values, value)
    return values


def agreed[T](value: T) -> T:
    """The leader's `value`."""
    return gathered(value)[0]


def merged[T](own: Iterable[T], chunk: int) -> Generator[T]:
    """Every process's results, `chunk` of each in turn."""
    if size() == 1:
        yield from own
        return
    results = iter(own)
    while any(chunks := gathered(list(itertools.islice(results, chunk)))):
        yield from itertools.chain.from_iterable(chunks)


def average(tensors: Sequence[Tensor]) -> None:
    """Replace each tensor by its mean over the processes."""
    if size() > 1 and tensors:
        flat = torch.cat([tensor.flatten() for tensor in tensors]) / size()
        dist.all_reduce(flat)
        for tensor, mean in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(mean.view(tensor.shape))
