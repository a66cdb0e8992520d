"""Finding the images that a user named, and choosing a distinct output name for each."""

import itertools
import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from unperturb.errors import UnperturbError
from unperturb.images import SUFFIXES


@dataclass(frozen=True)
class Failure:
    """An input that was left out, and why."""

    file: str
    reason: str


def warn_of(failure: Failure) -> None:
    warnings.warn(f"Skipped {failure.file}: {failure.reason}", stacklevel=2)


def natural(name: object) -> list[str | int]:
    """A sort key that puts 2 before 10."""
    return [int(run) if i % 2 else run for i, run in enumerate(re.split(r"(\d+)", str(name)))]


def is_clutter(name: str) -> bool:
    """Whether a file or folder is one that systems leave behind, such as `._a.jpg`."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def images_under(folder: Path, skip: Path | None = None) -> list[Path]:
    """The image files in a tree, by their suffix, leaving out the subfolder `skip`."""
    seen = {folder.resolve(), *([skip.resolve()] if skip else [])}
    found = []
    for parent, folders, files in folder.walk(on_error=_raise, follow_symlinks=True):
        entered = []
        for name in sorted(folders):
            if not is_clutter(name) and (real := (parent / name).resolve()) not in seen:
                seen.add(real)
                entered.append(name)
        folders[:] = entered
        found += [
            parent / name
            for name in files
            if not is_clutter(name) and PurePath(name).suffix.lower() in SUFFIXES
        ]
    return sorted(found, key=natural)


def _raise(error: OSError) -> None:
    raise error


def find_images(inputs: Sequence[Path], skip: Path | None = None) -> dict[Path, PurePath]:
    """Each image among files and folders, with its name relative to the input that holds it."""
    found: dict[Path, PurePath] = {}
    for path in inputs:
        if path.is_dir():
            found |= {file: file.relative_to(path) for file in images_under(path, skip)}
        else:
            found[path] = PurePath(path.name)
    if not found:
        raise UnperturbError(f"There are no images in {', '.join(map(str, inputs))}.")
    if not any(path.exists() for path in inputs):
        raise UnperturbError(f"No such file or folder: {', '.join(map(str, inputs))}.")
    return found


def png_names(names: Iterable[PurePath]) -> list[PurePath]:
    """A PNG's name for each: `a.jpg` gets `a.png` or, if that is taken, `a.jpg.png`."""
    names = list(names)
    taken: set[str] = set()
    chosen: dict[int, PurePath] = {}
    # PNGs choose first, so that they keep their names.
    for i, name in sorted(enumerate(names), key=lambda item: item[1].suffix != ".png"):
        stems = itertools.chain(
            [name.stem] + [name.name] * (name.suffix != ".png"),
            (f"{name.stem}-{n}" for n in itertools.count(2)),
        )
        options = (name.parent / f"{stem}.png" for stem in stems)
        # Many file systems ignore letter case.
        chosen[i] = next(option for option in options if str(option).casefold() not in taken)
        taken.add(str(chosen[i]).casefold())
    return [chosen[i] for i in range(len(names))]


def refuse_to_overwrite(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    """Refuse a run in which an output is one of the inputs, under whatever name."""

    def identity(path: Path) -> tuple[int, int]:
        status = path.stat()
        return status.st_dev, status.st_ino

    existing = {identity(path) for path in inputs if path.exists()}
    for path in outputs:
        if path.exists() and identity(path) in existing:
            raise UnperturbError(f"{path} is an input, and would be overwritten. Write elsewhere.")
