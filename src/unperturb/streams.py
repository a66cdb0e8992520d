"""Running file work in threads, a bounded way ahead of its consumer."""

import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor

type Progress = Callable[[int, int], None]
"""Told how many of how many are done."""

THREADS = min(8, os.process_cpu_count() or 1)


def quiet(done: int, total: int) -> None:
    """The `Progress` that shows nothing."""


def ahead[T, R](work: Callable[[T], R], jobs: Iterable[T]) -> Generator[R]:
    """`map`, in order, with a few jobs under way while the caller deals with a result."""
    with ThreadPoolExecutor(THREADS) as pool:
        yield from pool.map(work, jobs, buffersize=THREADS)
