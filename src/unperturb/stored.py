"""The folder of a network that unperturb trained: `config.json`, `model.safetensors` and a card."""

import hashlib
import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import safetensors.torch
import torch
from torch import Tensor, nn
lazy import huggingface_hub

from unperturb.errors import UnperturbError, unknown
from unperturb.files import write_bytes
from unperturb.hub import CONFIG, WEIGHTS, fetch, is_path, shipped

FORMAT = 1
CARD = "README.md"


class Stored(nn.Module):
    """A network that is built again from `settings`, and is saved as the hub's libraries do it."""

    kind: ClassVar[str]
    variant: ClassVar[str | None] = None
    settings: dict[str, Any]
    """The constructor's arguments."""
    record: dict[str, Any]
    """How it was trained, and its validation figures."""
    card: str

    def __init__(self) -> None:
        super().__init__()
        self.record, self.card = {}, ""

    @classmethod
    def from_pretrained(cls, name: str | os.PathLike[str]) -> Self:
        """Load shipped weights, a folder or a hub repository: frozen, and in evaluation mode."""
        return load(name, cls)

    def save_pretrained(self, save_directory: str | os.PathLike[str]) -> None:
        """Write the folder. `config.json` comes last, and marks it as whole."""
        folder = Path(save_directory)
        weights = safetensors.torch.save({k: _small(v) for k, v in self.state_dict().items()})
        config = {
            "library_name": "unperturb",
            "format": FORMAT,
            "kind": self.kind,
            **({"variant": self.variant} if self.variant else {}),
            "settings": self.settings,
            "sha256": hashlib.sha256(weights).hexdigest(),
            "record": self.record,
        }
        if self.card and not (folder / CARD).exists():
            write_bytes(folder / CARD, self.card.encode())
        write_bytes(folder / WEIGHTS, weights)
        write_bytes(folder / CONFIG, json.dumps(config, indent=1).encode() + b"\n")

    def push_to_hub(self, repo_id: str, *, private: bool = True, token: str | None = None) -> str:
        """Upload the folder, and give the commit's address. A new repository is private."""
        api = huggingface_hub.HfApi(token=token)
        repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
        with tempfile.TemporaryDirectory() as folder:
            self.save_pretrained(folder)
            return api.upload_folder(repo_id=repo_id, folder_path=folder).commit_url


def load[S: Stored](name: str | os.PathLike[str], *classes: type[S]) -> S:
    """Load whichever of these variants of one kind `name` holds."""
    known = shipped(kind := classes[0].kind)
    text = name if isinstance(name, str) else str(Path(name).absolute())
    if text not in known and "/" not in text and not is_path(text):
        raise unknown(f"{kind} or folder", text, known)
    folder = known.get(text) or fetch(text)
    try:
        config = json.loads((folder / CONFIG).read_text(encoding="utf-8-sig"))
        network = _read(config, (folder / WEIGHTS).read_bytes(), classes)
    except (ValueError, KeyError, TypeError, RuntimeError, AttributeError) as error:
        reason = error if isinstance(error, UnperturbError) else f"{CONFIG} is damaged"
        raise UnperturbError(f"Can't load the {kind} {name}: {reason}.") from error
    card = folder / CARD
    network.card = card.read_text("utf-8", "replace") if card.exists() else ""
    return network.eval().requires_grad_(False)


def _read[S: Stored](config: dict[str, Any], weights: bytes, classes: Sequence[type[S]]) -> S:
    if config.get("library_name") != "unperturb":
        raise UnperturbError("unperturb didn't train it")
    if config["format"] > FORMAT:
        raise UnperturbError(f"it has format {config['format']}; upgrade unperturb to read it")
    if config["kind"] != classes[0].kind:
        raise UnperturbError(f"it is a {config['kind']}")
    if not (fitting := [c for c in classes if c.variant == config.get("variant")]):
        raise UnperturbError(f"it is not a {classes[0].__name__}; use it as a spec")
    if hashlib.sha256(weights).hexdigest() != config["sha256"]:
        raise UnperturbError(f"{WEIGHTS} is damaged, cut off, or from another network")
    # The random first weights mustn't move the caller's generator.
    with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
        network = fitting[0](**config["settings"])
        network.load_state_dict(safetensors.torch.load(weights))
    network.record = config["record"]
    return network


def _small(tensor: Tensor) -> Tensor:
    """In half precision, if that loses nothing."""
    tensor = tensor.detach().cpu().contiguous()
    return (
        half if tensor.is_floating_point() and (half := tensor.half()).eq(tensor).all() else tensor
    )
