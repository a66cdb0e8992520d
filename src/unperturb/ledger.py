"""Which files an unfinished `purify` has written, so that the same command goes on from there."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from unperturb import cluster
from unperturb.paths import Failure
from unperturb.seeds import fresh_seed


class Ledger:
    """Hidden files in the output folder, with the seed and a line for each finished file."""

    def __init__(
        self,
        folder: Path,
        settings: Sequence[object],
        outputs: Mapping[Path, Path],
        seed: int | None,
    ) -> None:
        self.folder, self.outputs = folder, outputs
        self.prefix = f".unfinished-{_hash(settings, seed, *outputs.items())}-"
        earlier = cluster.agreed(self._files())
        if seed is None:
            seed = int(earlier[0].stem.removeprefix(self.prefix)) if earlier else fresh_seed()
        self.seed = cluster.agreed(seed)
        lines = {line for file in earlier if file.exists() for line in file.read_text().split()}
        self.finished = {path for path in outputs if lines and self._line(path) in lines}
        self.file = folder / f"{self.prefix}{self.seed}.{cluster.rank()}"

    def _files(self) -> list[Path]:
        return sorted(self.folder.glob(f"{self.prefix}*"))

    def _line(self, path: Path) -> str:
        """It changes if the input or the output does."""
        with suppress(OSError):
            states = path.stat(), self.outputs[path].stat()
            return _hash(path, *((state.st_size, state.st_mtime_ns) for state in states))
        return ""

    def note(self, result: Path | Failure) -> Path | Failure:
        # On a full disk, the note is lost, and with it only the time to do that file again.
        if isinstance(result, Path):
            with suppress(OSError), self.file.open("a") as file:
                print(self._line(result), file=file)
        return result

    def close(self) -> None:
        for file in self._files():
            file.unlink(missing_ok=True)


def _hash(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:20]
