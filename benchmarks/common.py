"""What the benchmarks share: the photos, a cache that makes runs resumable, and tables."""

import argparse
import json
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import unperturb
from unperturb.files import write_json
from unperturb.hardware import has_bfloat16
from unperturb.modules import device_of

# The first rows of the test photos are for tuning, and no figure is reported on them.
TUNING_ROWS = 100


def parser(description: str | None, name: str) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    result.add_argument("data", type=Path, help="the data folder that docs/benchmarks.md describes")
    result.add_argument("--work", type=Path, default=Path("runs") / name, help="kept for resuming")
    result.add_argument("--device", default="auto")
    return result


def reporting_photos(data: Path, model: nn.Module, count: int = 400) -> tuple[Tensor, Tensor]:
    photos = unperturb.load_dataset(data / "photos-test", model, skip=TUNING_ROWS, limit=count)
    images, labels = photos.tensors(model)
    return images.to(device_of(model)), labels.to(device_of(model))


def cached(path: Path, compute: Callable[[], Any]) -> Any:
    """The JSON value at `path`, computed first if it isn't there."""
    if not path.exists():
        write_json(path, compute())
    return json.loads(path.read_text())


def timed[R](work: Callable[[], R]) -> tuple[R, float]:
    start = time.perf_counter()
    result = work()
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return result, time.perf_counter() - start


def percent(hits: Tensor) -> str:
    return f"{100 * hits.float().mean():.1f}"


def table(title: str, heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{title}\n")
    for row in heading, ["---"] * len(heading), *rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)


def machine(device: torch.device) -> str:
    name = torch.cpu.get_capabilities()["cpu_name"] if device.type == "cpu" else device
    return (
        f"{name}, {torch.get_num_threads()} threads, PyTorch {torch.__version__}, "
        f"{'with' if has_bfloat16(device) else 'no'} bfloat16"
    )
