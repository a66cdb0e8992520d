"""Time and peak memory of every defense, attack and command. Run it on an idle Linux machine.

A cell that is expected to take longer than --limit is extrapolated from a smaller one, marked ~.
Fits and iterative attacks run for ten steps, and `certify` takes ten samples twice. Commands run
in this process, so their cells include reading, writing and loading the model, but not the
start-up, which is timed on its own.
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
from common import cached, loaded, machine, megabytes, parser, reporting_photos, table, timed
from torch import Tensor, nn

import unperturb
from unperturb import cli, defaults, specs
from unperturb.attacks import ATTACKS, fgsm
from unperturb.defenses import DEFENSES
from unperturb.evaluation.attacker import Attacker
from unperturb.hardware import pick_device
from unperturb.images import Picture, write_png
from unperturb.labels import write_labels
from unperturb.pixels import on_grid

type Size = tuple[int, int]
type Cell = tuple[Size, int]
type Job = Callable[[Size, int], Callable[[], object]]
"""Prepares the input for a cell, and gives the work to time."""

SIDES = (28, 28), (224, 224), (2240, 2240)
CELLS = [(size, count) for size in SIDES for count in (1, 32, 1000)] + [((4000, 6000), 1)]
HEADING = ["", *(f"{count} × {w}" for (_, w), count in CELLS[:-1]), "24 MP"]
MOST_PIXELS, FEW = 60e6, 4
SHORT = {"steps": 10, "max_steps": 10, "queries": 10, "searches": 1}


class Sweep:
    def __init__(self, data: Path, folder: Path, device: str, limit: float) -> None:
        self.folder, self.device, self.limit = folder, device, limit
        model = self.model(SIDES[1])
        self.attacked = on_grid(fgsm(model, *reporting_photos(data, model, 4), eps=2 / 255))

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
        return torch.index_select(
            photos, 0, torch.arange(count, device=photos.device) % len(photos)
        )

    def labels_for(self, size: Size, count: int) -> Tensor:
        first: Tensor = self.model(size)(self.images(size, min(count, 4))).argmax(1)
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
            words = line.format(files=files, output=output).split()
            model = ["--model", self.model_name(size)] * (words[1] != "classifier")
            return functools.partial(_run, [*words, *model, "--device", self.device])

        return job

    def row(self, name: str, job: Job) -> list[str]:
        trains = name.startswith("train")
        wanted = [(s, n) for s, n in CELLS if not trains or (n > 1 and s in SIDES[:2])]
        job(*wanted[0])()  # Warms up the imports and the kernels.
        # A model's work doesn't grow with the pixels, so there each size's first cell is measured.
        cleans = name.startswith("purify") or name.partition(":")[0] in DEFENSES
        seconds: dict[Cell, float] = {}
        cells = dict.fromkeys(CELLS, "")
        for size, count in wanted:
            first = (size in SIDES[:2] or not cleans) and all(s != size for s, _ in seconds)
            guess = 0 if first else _expected(seconds, size, count)
            if guess > self.limit and max(seconds) == (size, 1) and size in SIDES[:2]:
                # To tell the fixed cost from the rest.
                seconds[size, FEW] = timed(job(size, FEW))[1]
                guess = _expected(seconds, size, count)
            if guess > self.limit or count * size[0] * size[1] > MOST_PIXELS:
                cells[size, count] = f"~{_rounded(guess)}"
            else:
                seconds[size, count], peak = _measured(job(size, count))
                cells[size, count] = f"{_rounded(seconds[size, count])} ({peak:.0f})"
        return list(cells.values())


def _rounded(seconds: float) -> str:
    return f"{float(f'{seconds:.2g}'):,.10g}"


def _expected(seconds: dict[Cell, float], size: Size, count: int) -> float:
    """From the largest measured cell, in proportion to the pixels, with its fixed cost kept."""
    (known, most), time = max(seconds.items())
    one = min(time, seconds.get((known, 1), 0.0))
    fixed = max(0, one - (time - one) / (most - 1)) if most > 1 else 0.0
    work = count * size[0] * size[1] / (most * known[0] * known[1])
    return fixed + (time - fixed) * work


def _measured(work: Callable[[], object]) -> tuple[float, float]:
    """Seconds, and the megabytes by which the process grew at its peak."""
    ctypes.CDLL(None).malloc_trim(0)
    (process := Path("/proc/self")).joinpath("clear_refs").write_text("5")
    before, seconds = megabytes("VmRSS", (process / "status").read_text()), timed(work)[1]
    return seconds, max(0, megabytes("VmHWM", (process / "status").read_text()) - before)


def _run(arguments: list[str]) -> None:
    with contextlib.redirect_stdout(said := io.StringIO()), contextlib.redirect_stderr(said):
        try:
            cli.main(arguments)
        except SystemExit as stop:
            if stop.code and arguments[0] != "evaluate":  # It says 1 of a single wrong label.
                raise RuntimeError(said.getvalue()) from None


def _shortened(name: str, method: Callable[..., object]) -> str:
    settings = specs.settings_of(method)
    own = {k: v for k, v in SHORT.items() if k in settings and name not in ("tv", "dip-fast")}
    return specs.unparse(name, own)


def _jobs(sweep: Sweep) -> dict[str, dict[str, Job]]:
    defenses = [_shortened(name, m.build) for name, m in DEFENSES.items() if name != "views"]
    attacks = [_shortened(name, m.function) for name, m in ATTACKS.items()]
    commands = {f"purify {s}": f"purify {{files}} -o {{output}} --defense {s}" for s in defenses}
    for spec in attacks:
        eps = " --eps 4/255" * Attacker.of(spec).bounded
        commands[f"attack {spec}"] = f"attack {{files}} -o {{output}} --attack {spec}{eps}"
    commands |= {
        "classify": "classify {files}",
        "certify": "certify {files} --samples 10",
        "evaluate": "evaluate {files} -o {output} --attack fgsm --threat unaware",
        "train purifier": "train purifier {files} -o {output} --steps 1 --levels 256 --holdout 1",
        "train classifier": "train classifier {files} -o {output} --steps 1",
    }
    return {
        "Python": {s: sweep.defense(s) for s in defenses} | {s: sweep.attack(s) for s in attacks},
        "Command line": {name: sweep.command(line) for name, line in commands.items()},
    }


def _in_new_process(title: str, *arguments: object) -> list[str]:
    """Seconds, and the peak of the whole process, which says so itself as it ends."""
    program = (
        "import atexit, runpy; atexit.register(lambda: print(open('/proc/self/status').read())); "
        "runpy.run_module('unperturb', run_name='__main__')"
    )
    command = [sys.executable, "-c", program, *map(str, arguments)]
    status, seconds = timed(functools.partial(subprocess.check_output, command, text=True))
    return [title, f"{seconds:.2g}", f"{megabytes('VmHWM', status):.0f}"]


def main() -> None:
    options = parser(__doc__, "sweep")
    options.add_argument("--limit", type=float, default=60, help="seconds")
    options.add_argument("--only", default="", help="a pattern for the rows to run")
    a = options.parse_args()
    warnings.simplefilter("ignore")
    print(machine(pick_device(a.device)))
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        sweep = Sweep(a.data, Path(folder), a.device, a.limit)

        def row(title: str, name: str, job: Job) -> list[str]:
            measure = functools.partial(sweep.row, name, job)
            return [f"`{name}`", *cached(a.work / f"{title} {name}.json", measure)]

        for title, jobs in _jobs(sweep).items():
            rows = (row(title, name, job) for name, job in jobs.items() if re.search(a.only, name))
            table(f"{title}: seconds (peak growth in MB)", HEADING, rows)
        if not a.only:
            runs = (
                ("`--help`", "--help"),
                ("`demo`", "demo", "-o", folder),
                ("`classify`, one photo", "classify", sweep.files(SIDES[1], 1)),
                (
                    "`purify`, 24 megapixels",
                    "purify",
                    sweep.files(*CELLS[-1]),
                    "-o",
                    f"{folder}/out",
                ),
            )
            rows = (_in_new_process(*run) for run in runs)
            table("In a new process", ["Command", "Seconds", "Peak MB"], rows)


if __name__ == "__main__":
    main()
