"""Milliseconds a photo on a GPU: the defenses, and a step of the reference fit in each way."""

import functools
import sys
from collections.abc import Callable

import torch
from common import machine, parser, reporting_photos, table, timed
from dip_fits import seconds_a_step
from paper_eps import paper_examples
from torch import Tensor

import unperturb
from unperturb import graphs
from unperturb.seeds import seeded

BATCHES = 1, 8, 32


def milliseconds(work: Callable[[], object], count: int) -> str:
    work()
    return f"{1000 * min(timed(work)[1] for _ in range(3)) / count:.3g}"


def fit_step(images: Tensor) -> str:
    return f"{1000 * seconds_a_step(images):.3g}"


def main() -> None:
    a = parser(__doc__, "gpu").parse_args()
    model = unperturb.load_classifier(device=a.device)
    attacked = paper_examples(model, *reporting_photos(a.data, model, max(BATCHES)))[8]
    print(machine(attacked.device))
    rows = []
    with seeded(0):
        for spec in "none", "default", "dip-fast":
            run = torch.no_grad()(unperturb.defend(model, spec))
            times = (milliseconds(functools.partial(run, attacked[:n]), n) for n in BATCHES)
            rows.append([f"`{spec}`, classifier included", *times])
        rows.append(["A step of `dip`", *(fit_step(attacked[:n]) for n in BATCHES)])
        graphs.WARM_UP = sys.maxsize
        rows.append(["The same without a CUDA graph", *(fit_step(attacked[:n]) for n in BATCHES)])
    table("Milliseconds a photo", ["", *(f"Batch of {n}" for n in BATCHES)], rows)


if __name__ == "__main__":
    main()
