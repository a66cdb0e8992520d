"""What the benchmarks share: the photos, a cache that makes runs resumable, and tables."""

import argparse
import functools
import itertools
import json
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

import unperturb
from unperturb.classifiers import Classifier
from unperturb.files import write_bytes, write_json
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


def cached_images(path: Path, compute: Callable[[], Tensor]) -> Tensor:
    if not (path := path.with_name(f"{path.name}.safetensors")).exists():
        write_bytes(path, safetensors.torch.save({"images": compute().cpu().contiguous()}))
    return safetensors.torch.load_file(path)["images"]


def folded(model: Classifier) -> Classifier:
    """The same function, sooner: each batch norm is folded into the convolution before it."""
    for parent in model.network.modules():
        for (first, conv), (second, norm) in itertools.pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and type(norm) is nn.BatchNorm2d:
                setattr(parent, first, nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(parent, second, nn.Identity())
    return model.eval().requires_grad_(False)


@functools.cache
def loaded(name: str | Path, device: str) -> Classifier:
    return folded(unperturb.load_classifier(name, device))


def timed[R](work: Callable[[], R]) -> tuple[R, float]:
    start = time.perf_counter()
    result = work()
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return result, time.perf_counter() - start


def megabytes(key: str, status: str) -> float:
    """A size in the text of Linux's /proc/PID/status."""
    return int(status.partition(f"{key}:")[2].split()[0]) * 1024 / 1e6


def percent(hits: Tensor) -> str:
    return f"{100 * hits.float().mean():.1f}"


def beside(ours: object, paper: object) -> str:
    return str(ours) if paper is None else f"{ours} ({paper})"


def table(title: str, heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{title}\n")
    for row in itertools.chain([heading, ["---"] * len(heading)], rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)


def machine(device: torch.device) -> str:
    name = torch.cpu.get_capabilities()["cpu_name"] if device.type == "cpu" else device
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else name
    return (
        f"{name}, {torch.get_num_threads()} threads, PyTorch {torch.__version__}, "
        f"{'with' if has_bfloat16(device) else 'no'} bfloat16"
    )
