"""The slow half of the DIPDefend reproduction: one reference fit to each photo, kept on disk."""

import json
import time
from pathlib import Path
from typing import Any

import torch
from common import timed
from torch import Tensor, nn

from unperturb.defenses.dip.fit import Fit
from unperturb.defenses.dip.stopping import MODES
from unperturb.files import write_json
from unperturb.modules import device_of
from unperturb.pixels import psnr
from unperturb.workers import across_cores


def seconds_a_step(images: Tensor, steps: int = 30) -> float:
    """For each image, once the fit is under way."""
    fit = Fit(images, [MODES[4]], seed=0)

    def run() -> None:
        for _ in range(steps):
            fit.advance()

    with torch.enable_grad():
        return min(timed(run)[1] for _ in range(2)) / steps / len(images)


def fit_photo(model: nn.Module, image: Tensor, clean: Tensor, seed: int) -> dict[str, Any]:
    """Each mode's stop, label, PSNR to the clean photo and time, from one shared fit."""
    # The thread's own clock, so that other work on the machine doesn't count.
    clock = time.thread_time if image.is_cpu else time.perf_counter
    start = clock()
    fit = Fit(image[None], list(MODES.values()), seed)
    stops, seconds = [], []
    for rule in MODES.values():
        stops += fit.until(rule)
        seconds.append(clock() - start)
    outputs = torch.stack([stop.image for stop in stops])
    with torch.no_grad():
        labels = model(outputs).argmax(1)
    return {
        "steps": [stop.step for stop in stops],
        "labels": labels.tolist(),
        "psnr": psnr(outputs, clean[None]).tolist(),
        "seconds_a_step": seconds[-1] / fit.steps,
    }


def fit_photos(
    model: nn.Module, jobs: dict[tuple[int, int], tuple[Tensor, Tensor]], folder: Path
) -> dict[tuple[int, int], dict[str, Any]]:
    """Fit `jobs`, which maps (paper ε, photo) to (input, clean photo), unless `folder` has them."""

    def path(key: tuple[int, int]) -> Path:
        return folder / f"eps{key[0]}-photo{key[1]}.json"

    def work(key: tuple[int, int]) -> Path:
        write_json(path(key), fit_photo(model, *jobs[key], seed=1000 * key[0] + key[1]))
        return path(key)

    for done in across_cores(
        work, [key for key in jobs if not path(key).exists()], device_of(model)
    ):
        print("Wrote", done, flush=True)
    return {key: json.loads(path(key).read_text()) for key in jobs}
