"""Time and peak memory of every defense, attack and command. Run it on an idle Linux machine.

A cell that is expected to take longer than --limit is extrapolated from a smaller one, marked ~.
Fits and iterative attacks run for ten steps. Commands run in this process, so their cells include
reading, writing and loading the model, but not the start-up, which is timed on its own.
"""

import contextlib
import ctypes
import functools
import io
import re
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from common import cached, loaded, machine, parser, reporting_photos, table, timed
from torch import Tensor, nn

import unperturb
from unperturb import cli, defaults, specs
from unperturb.attacks import ATTACKS
from unperturb.defenses import DEFENSES
from unperturb.evaluation.attacker import Attacker
from unperturb.hardware import pick_device
from unperturb.images import Picture, write_png
from unperturb.labels import write_labels

type Size = tuple[int, int]
type Cell = tuple[Size, int]
type Job = Callable[[Size, int], Callable[[], object]]
"""Prepares the input for a cell, and gives the work to time."""

SIDES = (28, 28), (224, 224), (2240, 2240)
CELLS = [(size, count) for size in SIDES for count in (1, 32, 1000)] + [((4000, 6000), 1)]
HEADING = ["", *(f"{count} × {w}" for (_, w), count in CELLS[:-1]), "24 MP"]
MOST_PIXELS = 60e6
SHORT = {"steps": 10, "max_steps": 10, "queries": 10, "searches": 1}


class Sweep:
    def __init__(self, data: Path, folder: Path, device: str, limit: float) -> None:
        self.folder, self.device, self.limit = folder, device, limit
        photos, self.labels = reporting_photos(data, nn.Identity(), 4)
        self.attacked = unperturb.attacks.fgsm(
            self.model((224, 224)).cpu(), photos, self.labels, eps=2 / 255
        )
        self.model((224, 224)).to(pick_device(device))

    def model_name(self, size: Size) -> str:
        return "cifar10" if size[0] < 224 else defaults.MODEL

    def model(self, size: Size) -> nn.Module:
        return loaded(self.model_name(size), self.device)

    def images(self, size: Size, count: int) -> Tensor:
        """Attacked photos, so that no defense has an easy time. Large ones are mosaics of them."""
        photos = self.attacked[: min(count, 4)]
        if size[0] < 224:
            photos = F.interpolate(photos, size, mode="area")
        photos = photos.repeat(1, 1, -(-size[0] // 224), -(-size[1] // 224))[
            ..., : size[0], : size[1]
        ]
        return photos[torch.arange(count) % len(photos)].to(pick_device(self.device))

    def labels_for(self, size: Size, count: int) -> Tensor:
        first = self.model(size)(self.images(size, min(count, 4))).argmax(1)
        return first[torch.arange(count) % len(first)]

    def files(self, size: Size, count: int) -> Path:
        if not (folder := self.folder / f"{size[0]}-{count}").exists():
            for i, image in enumerate(self.images(size, min(count, 4))):
                write_png(folder / f"{i}.png", Picture.of(image))
            for i in range(4, count):
                (folder / f"{i}.png").hardlink_to(folder / f"{i % 4}.png")
            labels = self.labels_for(size, count).tolist()
            write_labels(folder / "labels.csv", ((f"{i}.png", y) for i, y in enumerate(labels)))
        return folder

    def defense(self, spec: str) -> Job:
        def job(size: Size, count: int) -> Callable[[], object]:
            cleaner = unperturb.purifier(spec, self.model(size))
            return functools.partial(cleaner, self.images(size, count))

        return job

    def attack(self, spec: str) -> Job:
        def job(size: Size, count: int) -> Callable[[], object]:
            inputs = self.model(size), self.images(size, count), self.labels_for(size, count)
            return functools.partial(Attacker.of(spec), *inputs, eps=4 / 255)

        return job

    def command(self, line: str) -> Job:
        def job(size: Size, count: int) -> Callable[[], object]:
            files, output = self.files(size, count), tempfile.mkdtemp(dir=self.folder)
            words = line.format(files=files, first=files / "0.png", output=output).split()
            model = ["--model", self.model_name(size)] * (words[1] != "classifier")
            return functools.partial(_run, [*words, *model, "--device", self.device])

        return job

    def row(self, job: Job, fewest: int = 1) -> list[str]:
        job(SIDES[0], max(fewest, 1))()  # Warms up the imports and the kernels.
        seconds: dict[Cell, float] = {}
        cells = []
        for size, count in CELLS:
            if count < fewest:
                cells.append("")
            elif (guess := _expected(seconds, size, count)) > self.limit or (
                count * size[0] * size[1] > MOST_PIXELS
            ):
                cells.append(f"~{guess:,.0f} s")
            else:
                seconds[size, count], peak = _measured(job(size, count))
                cells.append(f"{seconds[size, count]:.2g} s, {peak:.0f}".replace("e+01", "0"))
        return cells


def _expected(seconds: dict[Cell, float], size: Size, count: int) -> float:
    """From the largest measured cell, in proportion to the pixels, with its fixed cost kept."""
    if not seconds or (size == SIDES[1] and not any(s == size for s, _ in seconds)):
        return 0.0
    (known, most), time = max(seconds.items(), key=lambda c: (c[0][0], c[0][1]))
    fixed = min(time, seconds.get((known, 1), 0.0)) if most > 1 else 0.0
    work = count * size[0] * size[1] / (most * known[0] * known[1])
    return fixed + (time - fixed) * work


def _measured(work: Callable[[], object]) -> tuple[float, float]:
    """Seconds, and the megabytes by which the process grew at its peak."""

    def status(key: str) -> float:
        found = re.search(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())
        return int(found[1] if found else 0) / 1000

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, seconds = status("VmRSS"), timed(work)[1]
    return seconds, max(0, status("VmHWM") - before)


def _run(arguments: list[str]) -> None:
    with contextlib.redirect_stdout(said := io.StringIO()), contextlib.redirect_stderr(said):
        try:
            cli.main(arguments)
        except SystemExit as stop:
            if stop.code:
                raise RuntimeError(said.getvalue()) from None


def _shortened(name: str, method: Callable[..., object]) -> str:
    settings = specs.settings_of(method)
    own = {k: v for k, v in SHORT.items() if k in settings and name not in ("tv", "dip-fast")}
    return specs.unparse(name, own)


def main() -> None:
    options = parser(__doc__, "sweep")
    options.add_argument("--limit", type=float, default=60, help="seconds")
    options.add_argument("--only", default="", help="a pattern for the rows to run")
    a = options.parse_args()
    warnings.simplefilter("ignore")
    print(machine(pick_device(a.device)))
    defenses = [_shortened(name, m.build) for name, m in DEFENSES.items() if name != "views"]
    attacks = [_shortened(name, m.function) for name, m in ATTACKS.items()]
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        sweep = Sweep(a.data, Path(folder), a.device, a.limit)
        lines = [f"purify {{files}} -o {{output}} --defense {spec}" for spec in defenses]
        lines += [f"attack {{files}} -o {{output}} --eps 4/255 --attack {spec}" for spec in attacks]
        lines += [
            "classify {files}",
            "evaluate {files} -o {output} --attack fgsm --threat unaware",
            "train purifier {files} -o {output} --steps 2 --levels 256 --holdout 2",
            "train classifier {files} -o {output} --steps 2",
        ]
        python = {s: sweep.defense(s) for s in defenses} | {s: sweep.attack(s) for s in attacks}
        commands = {
            re.sub(r" (-o )?\{\w+\}| --eps 4/255", "", line): sweep.command(
                line.replace(
                    "--eps 4/255", "--eps 4/255 --norm l2" if "carlini" in line else "--eps 4/255"
                )
            )
            for line in lines
        }
        for title, jobs in ("Python", python), ("Command line", commands):
            rows = (
                [
                    f"`{name}`",
                    *cached(
                        a.work / f"{title} {name}.json",
                        functools.partial(sweep.row, job, 32 if name.startswith("train") else 1),
                    ),
                ]
                for name, job in jobs.items()
                if re.search(a.only, name)
            )
            table(f"{title}: seconds, and peak growth in MB", HEADING, rows)
        first = sweep.files(SIDES[1], 1)
        starts = ["--help"], ["classify", str(first)], ["demo", "-o", f"{folder}/demo.png"]
        runs = (
            functools.partial(
                subprocess.run,
                [sys.executable, "-m", "unperturb", *words],
                check=True,
                capture_output=True,
            )
            for words in starts
        )
        table(
            "In a new process",
            ["Command", "Seconds"],
            ((f"`{words[0]}`", f"{timed(run)[1]:.2g}") for words, run in zip(starts, runs)),
        )


if __name__ == "__main__":
    main()
