"""Finished pieces of an evaluation, each kept the moment it is done, so that a run can resume."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from unperturb import cluster
from unperturb.errors import UnperturbError
from unperturb.files import write_json
from unperturb.seeds import fresh_seed

FORMAT = 1


class Journal:
    """Lives in `folder/pieces`, or only in memory if there is no folder."""

    def __init__(self, folder: Path | None, settings: dict[str, Any]) -> None:
        """A seed of None in `settings` means the earlier run's, or else a fresh one."""
        self.folder = folder and folder / "pieces"
        self._pieces: dict[str, Any] = {}
        earlier = self.get("settings")
        if folder and not earlier and (results := folder / "results.json").exists():
            earlier = _read(results).get("settings") or {"format": None}
        if settings["seed"] is None:
            settings = settings | {
                "seed": cluster.agreed((earlier or {}).get("seed", fresh_seed()))
            }
        self.settings = json.loads(json.dumps({"format": FORMAT} | settings))
        if earlier and earlier != self.settings:
            changed = [key for key, value in self.settings.items() if earlier.get(key) != value]
            raise UnperturbError(
                f"{folder} holds a run with other settings ({', '.join(changed)}), and runs are "
                "never mixed. Repeat its settings to resume it, or choose another folder."
            )
        self.once("settings", lambda: self.settings)

    def get(self, key: str) -> Any:
        if key not in self._pieces and (path := self._path(key)) and path.exists():
            try:
                self._pieces[key] = json.loads(path.read_bytes())
            except ValueError:  # Cut off by a power failure: it is done again.
                path.unlink(missing_ok=True)
        return self._pieces.get(key)

    def once(self, key: str, compute: Callable[[], Any]) -> Any:
        """The piece under `key`, computed and kept first if it isn't there."""
        if self.get(key) is None:
            self._pieces[key] = compute()
            if path := self._path(key):
                write_json(path, self._pieces[key])
        return self._pieces[key]

    def _path(self, key: str) -> Path | None:
        return self.folder and self.folder / f"{hashlib.sha256(key.encode()).hexdigest()[:20]}.json"


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except ValueError, TypeError:
        raise UnperturbError(f"{path} exists, and isn't ours. Choose another folder.") from None
