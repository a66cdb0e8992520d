"""Running long jobs on every core, and ending them on time or when their caller has gone."""

import math
import threading
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context

import torch

_deadline = ContextVar("deadline", default=math.inf)
_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


class OutOfTime(Exception):
    """The block of `time_limit` has run for as long as it may."""


@contextmanager
def time_limit(seconds: float) -> Generator[None]:
    """End the block quietly at the first `checkpoint` after `seconds`."""
    with _deadline.set(time.monotonic() + seconds), suppress(OutOfTime):
        yield


def checkpoint() -> None:
    """Called between the steps of long work, to end it after a time limit or Ctrl-C."""
    if (abandoned := _abandoned.get()) and abandoned.is_set():
        raise CancelledError
    if time.monotonic() > _deadline.get():
        raise OutOfTime


def across_cores[T, R](
    work: Callable[[T], R], jobs: Sequence[T], device: torch.device
) -> Generator[R]:
    """Yield `work(job)` in order, with PyTorch's threads shared out among the jobs.

    Separate small jobs scale better than one job spread over all the cores; an accelerator gets one
    at a time. The caller's `no_grad`, `inference_mode` and `autocast` don't reach the jobs.
    """
    threads = torch.get_num_threads()
    workers = max(1, min(threads, len(jobs))) if device.type == "cpu" else 1
    abandoned = threading.Event()
    with _abandoned.set(abandoned):
        context = copy_context()

    def enter() -> None:
        torch.get_num_threads()  # PyTorch sets a thread's count on first use, over any earlier one.
        torch.set_num_threads(threads // workers)

    pool = ThreadPoolExecutor(workers, initializer=enter)
    try:
        yield from pool.map(lambda job: context.copy().run(work, job), jobs)
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
