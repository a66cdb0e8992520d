"""One thread that does the models' work, taking together the requests that wait for the same."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from unperturb.batches import BATCH_SAMPLES

type Work[T, R] = Callable[[Sequence[T]], Sequence[R]]


@dataclass(frozen=True, eq=False)
class _Job:
    work: Work[Any, Any]
    item: Any
    samples: int
    answer: Future[Any] = field(default_factory=Future)


class Batcher:
    """It never waits for a batch to fill: a batch is what arrived during the last one."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._waiting: deque[_Job] = deque()
        self._thread = ThreadPoolExecutor(1)

    async def do[T, R](self, work: Work[T, R], item: T, samples: int) -> R:
        self._waiting.append(job := _Job(work, item, samples))
        self._thread.submit(self._next_batch)
        result: R = await asyncio.wrap_future(job.answer)
        return result

    def _next_batch(self) -> None:
        batch: list[_Job] = []
        for job in self._waiting.copy():
            if len(batch) == self.size or sum(j.samples for j in batch) >= BATCH_SAMPLES:
                break
            if not batch or job.work == batch[0].work:
                self._waiting.remove(job)
                batch += [job] * job.answer.set_running_or_notify_cancel()
        if batch:
            _run(batch)


def _run(batch: list[_Job]) -> None:
    """If a batch fails, each job goes in alone, so that one request can't fail another."""
    try:
        results = batch[0].work([job.item for job in batch])
    except Exception as error:
        if len(batch) == 1:
            batch[0].answer.set_exception(error)
        else:
            for job in batch:
                _run([job])
    else:
        for job, result in zip(batch, results, strict=True):
            job.answer.set_result(result)
