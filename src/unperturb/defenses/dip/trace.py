"""A record of how a fit went, for drawing."""

from collections.abc import Generator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from torch import Tensor

from unperturb.defenses.dip.stopping import Rule

_traces: ContextVar[list[Trace] | None] = ContextVar("traces", default=None)


@dataclass
class Trace:
    """The fit of one image: the first of its group or, if it is large, its first tile."""

    target: Tensor
    rules: Mapping[str, Rule] = field(default_factory=dict)
    enough: float | None = None
    """The PSNR at which `dip-fast` stops for this image."""
    psnr: list[float] = field(default_factory=list)
    snapshots: dict[int, Tensor] = field(default_factory=dict)
    stops: dict[str, int] = field(default_factory=dict)

    def step(self, output: Tensor, psnr: float) -> None:
        self.psnr.append(psnr)
        if len(self.psnr).bit_count() == 1:
            self.snapshots[len(self.psnr)] = output.cpu()

    def stop(self, name: str, step: int, output: Tensor) -> None:
        self.stops[name] = step
        self.snapshots[step] = output.cpu()


@contextmanager
def tracing() -> Generator[list[Trace]]:
    """Collect a trace of every fit that starts inside the block."""
    traces: list[Trace] = []
    with _traces.set(traces):
        yield traces


def begin(
    target: Tensor, rules: Mapping[str, Rule] | None = None, enough: float | None = None
) -> Trace | None:
    """A new trace, if anyone is collecting them."""
    if (traces := _traces.get()) is None:
        return None
    traces.append(trace := Trace(target.cpu(), rules or {}, enough))
    return trace
