"""Finding a model's folder: among the shipped ones, on disk, or on the Hugging Face hub."""

from collections.abc import Sequence
from pathlib import Path

lazy import huggingface_hub

from unperturb.errors import UnperturbError

CONFIG, WEIGHTS = "config.json", "model.safetensors"
SHIPPED = Path(__file__).parent / "weights"


def shipped(kind: str) -> dict[str, Path]:
    """The folders of the shipped purifiers or classifiers, by name."""
    return {path.parent.name: path.parent for path in sorted(SHIPPED.glob(f"{kind}s/*/{CONFIG}"))}


def is_path(name: str) -> bool:
    return Path(name).exists() or Path(name).is_absolute() or name.startswith((".", "~"))


def fetch(name: str, files: Sequence[str] = (CONFIG, WEIGHTS)) -> Path:
    """The folder that holds `files`: `name` itself, or a copy of the hub's repository."""
    if is_path(name):
        folder = Path(name).expanduser()
        if not folder.exists():
            raise UnperturbError(f"{name} does not exist.")
        if missing := [file for file in files if not (folder / file).is_file()]:
            raise UnperturbError(f"{name} is not a model folder: it has no {' or '.join(missing)}.")
        return folder
    try:
        # The cache is asked first, so a model that is here loads without the network.
        paths = [
            cached
            if isinstance(cached := huggingface_hub.try_to_load_from_cache(name, file), str)
            else huggingface_hub.hf_hub_download(name, file)
            for file in files
        ]
    except Exception as error:  # The hub's client raises its HTTP library's errors as well.
        raise UnperturbError(
            f"'{name}' is not a folder, and it can't be downloaded ({type(error).__name__}). Check "
            f"the name at https://huggingface.co/{name} and your connection; a private model needs "
            f"`hf auth login`. Or run `hf download {name} --local-dir DIR` on another machine, and "
            "give that folder."
        ) from error
    return Path(paths[-1]).parent
