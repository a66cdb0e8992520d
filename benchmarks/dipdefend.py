"""The adaptive DIPDefend paper's tables, ours beside theirs, and `dip-fast` on the same photos.

Each cell is "ours (the paper's)". ResNet-50, FGSM at paper ε, an unaware attacker. The
low-pass tables classify in bfloat16 where the hardware has it; the attack is always in float32.
"""

import functools
from pathlib import Path
from typing import Any

import torch
from common import beside, cached, machine, parser, percent, reporting_photos, table
from dip_fits import fit_photos
from paper_eps import paper_examples
from torch import Tensor, nn

import unperturb
from unperturb.classifiers import Classifier
from unperturb.defenses.lowpass import box_filter
from unperturb.defenses.vote import KERNELS, guess
from unperturb.hardware import fast_precision
from unperturb.modules import device_of, predict
from unperturb.seeds import seeded

CHUNK = 40
PAPER_LOWPASS = {
    0: (72.2, None, None, None, None, None, None, 32),
    2: (17.4, 55.2, 57.8, 55.2, 47.8, 38.8, 33.0, 32.4),
    8: (3.0, 34.4, 47.4, 48.2, 42.4, 35.4, 32.2, 25.6),
    16: (2.4, 20.6, 35.6, 38.6, 36.2, 32.0, 27.8, 18.2),
}
PAPER_MODES = {
    0: (72.2, None, None, None, 66.0, 62.1, None),
    2: (17.4, 13.0, 38.6, 49.2, 65.4, 62.6, 69.2),
    8: (3.0, 13.4, 38.0, 48.2, 61.8, 60.0, 66.4),
    16: (2.4, 13.4, 34.4, 45.8, 52.2, 51.8, 61.8),
}
PAPER_STEPS = (250, 583, 923, 2514)
PAPER_SECONDS = (24, 56, 89, 244)


def name(eps: int) -> str:
    return f"ε = {eps}" if eps else "clean"


def filtered_labels(model: Classifier, images: Tensor, labels: Tensor) -> dict[int, Any]:
    """At each ε, each photo's label with no filter and then with each kernel."""
    found = {}
    for eps, x in paper_examples(model, images, labels).items():
        with fast_precision(x.device):
            logits = [predict(model, box_filter(x, kernel)) for kernel in (1, *KERNELS)]
        found[eps] = torch.stack(logits, 1).argmax(2).tolist()
    return found


def lowpass_tables(model: Classifier, images: Tensor, labels: Tensor, work: Path) -> None:
    chunks = [
        cached(work / f"lowpass-{i}-{len(x)}.json", functools.partial(filtered_labels, model, x, y))
        for i, (x, y) in enumerate(zip(images.split(CHUNK), labels.split(CHUNK), strict=True))
    ]
    accuracy, voting = [], []
    for eps, paper in PAPER_LOWPASS.items():
        found = torch.tensor([row for chunk in chunks for row in chunk[str(eps)]])
        right = found == labels.cpu()[:, None]
        differs = found[:, 1:] != found[:, 1:2]
        same = ~differs.any(1)
        accuracy.append([name(eps), *map(beside, map(percent, [*right.T, same]), paper)])
        first = right[:, 1:].gather(1, differs.int().argmax(1, keepdim=True))[:, 0]
        later = (right[:, 1:] & differs).any(1) & ~first
        firsts, laters = int((first & ~same).sum()), int(later.sum())
        ratio = f"{firsts / laters:.1f}" if laters else "–"
        voting.append(
            [name(eps), percent(first), firsts, laters, beside(ratio, "5–6" if eps else None)]
        )
    kernels = [f"Kernel {k}" for k in KERNELS]
    table(
        f"Low-pass accuracy, {len(images)} photos", ["", "None", *kernels, "Same label"], accuracy
    )
    heading = ["", "Accuracy", "First new label right", "A later one right", "Ratio"]
    table(f"Algorithm 1, {len(images)} photos", heading, voting)


def mode_tables(
    model: nn.Module, inputs: dict[int, Tensor], labels: Tensor, fits: dict[tuple[int, int], Any]
) -> None:
    accuracy, effort = [], []
    for eps, x in inputs.items():
        rows = [fits[eps, i] for i in range(len(x))]
        truth = labels[: len(x)].cpu()
        found, steps, psnr, pace = (
            torch.tensor([row[key] for row in rows])
            for key in ("labels", "steps", "psnr", "seconds_a_step")
        )
        right = found == truth[:, None]
        agrees = found == guess(model, x)[0].cpu()[:, None]
        agrees[:, -1] = True
        mode = agrees.int().argmax(1, keepdim=True)
        with seeded(0, eps):
            fast = predict(unperturb.defend(model, "dip-fast"), x).argmax(1).cpu() == truth
        bare = predict(model, x).argmax(1).cpu() == truth
        columns = [bare, *right.T, right.gather(1, mode), right.any(1)]
        title = f"{name(eps)}, {len(x)} photos"
        accuracy.append(
            [title, *map(beside, map(percent, columns), PAPER_MODES[eps]), percent(fast)]
        )
        shared, restarted = steps.cummax(1).values.gather(1, mode), steps.cumsum(1).gather(1, mode)
        counts = torch.cat([steps, restarted, shared], 1).float()
        seconds = (counts * pace[:, None]).mean(0).round().int().tolist()
        effort += [
            [
                f"{title}: steps",
                *map(beside, counts.mean(0).round().int().tolist(), (*PAPER_STEPS, None, None)),
            ],
            ["seconds", *map(beside, seconds, (*PAPER_SECONDS, "135–159", None))],
            ["PSNR to the clean photo", *(f"{p:.1f}" for p in psnr.mean(0)), "", ""],
        ]
    modes = [f"Mode {m}" for m in (1, 2, 3, 4)]
    table("Accuracy", ["", "None", *modes, "Adaptive", "Oracle", "`dip-fast`"], accuracy)
    table("Effort", ["", *modes, "Adaptive, restarts", "Adaptive, one fit"], effort)


def main() -> None:
    options = parser(__doc__, "dipdefend")
    options.add_argument("--only", choices=["lowpass", "fits"])
    options.add_argument("--photos", type=int, default=400, help="for the low-pass tables")
    options.add_argument("--eps", type=int, nargs="+", default=[8], choices=[2, 8, 16])
    options.add_argument("--attacked", type=int, default=40, help="photos fitted at each ε")
    options.add_argument("--clean", type=int, default=16, help="clean photos fitted")
    arguments = options.parse_args()
    model = unperturb.load_classifier(device=arguments.device)
    print(machine(device_of(model)))
    if arguments.only != "fits":
        photos = reporting_photos(arguments.data, model, arguments.photos)
        lowpass_tables(model, *photos, arguments.work)
    if arguments.only != "lowpass":
        counts = dict.fromkeys(arguments.eps, arguments.attacked) | {0: arguments.clean}
        images, labels = reporting_photos(arguments.data, model, max(counts.values()))
        examples = paper_examples(model, images, labels)
        inputs = {eps: examples[eps][:count] for eps, count in counts.items()}
        jobs = {
            (eps, i): (x[i], images[i])
            for i in range(len(images))
            for eps, x in inputs.items()
            if i < len(x)
        }
        mode_tables(model, inputs, labels, fit_photos(model, jobs, arguments.work / "fits"))


if __name__ == "__main__":
    main()
