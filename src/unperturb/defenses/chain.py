"""Purifiers: steps run from left to right, built from a spec or from a user's own function."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torch import Tensor, nn

from unperturb import defaults, specs
from unperturb.defenses.gradients import Transform
from unperturb.defenses.table import DEFENSES, Method, default
from unperturb.defenses.tiles import in_tiles
from unperturb.errors import UnperturbError
from unperturb.hub import CONFIG, is_path
from unperturb.identity import describe, fingerprint
from unperturb.pixels import checked

HASH = re.compile(r"@([0-9a-f]{16})$")

type Defense = str | Path | Transform | Sequence[str | Path | Transform]
"""A spec, a function or module from images to images, or a list of those to chain."""


@dataclass(frozen=True)
class Step:
    spec: str
    """The step in full: every setting, and a hash of any weights."""
    transform: Transform
    method: Method | None = None
    """Its row of the table, or None for a user's own."""

    @property
    def name(self) -> str:
        return HASH.sub("", self.spec).partition(":")[0]

    def using(self, transform: Transform) -> Step:
        return replace(self, transform=transform)

    def __call__(self, images: Tensor) -> Tensor:
        if self.method:
            return in_tiles(self.transform, images) if self.method.tiled else self.transform(images)
        # A user's function may work in place, and mustn't change the caller's images.
        result = self.transform(images.clone())
        if not isinstance(result, Tensor) or result.ndim != 4 or len(result) != len(images):
            raise UnperturbError(f"The purifier {self.spec} must return N×C×H×W images.")
        return result


class Purifier(nn.Module):
    """Images to cleaned images of the same shape, dtype and device."""

    def __init__(self, steps: Sequence[Step]) -> None:
        super().__init__()
        self.steps = tuple(steps)
        # Registered, so that `to` reaches them.
        self.parts = nn.ModuleList(s.transform for s in steps if isinstance(s.transform, nn.Module))
        self.training = False

    @property
    def spec(self) -> str:
        return "+".join(step.spec for step in self.steps)

    @property
    def name(self) -> str:
        return "+".join(step.name for step in self.steps)

    def forward(self, images: Tensor) -> Tensor:
        result = checked(images).float()
        for step in self.steps if images.shape[0] else ():
            result = step(result)
        return result.to(images.dtype)

    def each_step(self, images: Tensor) -> Iterator[tuple[str, Tensor]]:
        """The name and the output of each step in turn."""
        for step in self.steps:
            images = step(images)
            yield step.name, images

    def extra_repr(self) -> str:
        return self.spec


def purifier(defense: Defense = defaults.DEFENSE, model: nn.Module | None = None) -> Purifier:
    """Build a purifier. Only `dip-adaptive` and `lowpass-vote` need the `model`."""
    return Purifier(_steps(defense, model))


def consults(spec: str) -> bool:
    """Whether a spec needs a classifier. It refuses one with an unknown name or setting."""
    return any(DEFENSES[_parse(part)[0]].consults for part in _parts(spec))


def _steps(defense: Defense, model: nn.Module | None) -> list[Step]:
    match defense:
        case str():
            return [_build(part, model) for part in _parts(defense)]
        case Path():
            return [_build(str(defense.absolute()), model)]
        case Purifier():
            return list(defense.steps)
        case [_, *_]:
            return [step for part in defense for step in _steps(part, model)]
        case _ if callable(defense):
            return [Step(describe(defense), defense)]
    raise UnperturbError(f"A defense is a spec, a purifier or a list of them, not {defense!r}.")


def _parts(spec: str) -> list[str]:
    """A chain's steps. A `+` in the name of a folder that exists belongs to that name."""
    pieces, parts = spec.split("+"), []
    while pieces:
        joins = ("+".join(pieces[:end]) for end in range(len(pieces), 1, -1))
        part = next((j for j in joins if _holds_weights(HASH.sub("", j))), pieces[0])
        if part.partition(":")[0].strip() == "default":
            parts += default(**specs.parse(part, "defense", {"default": default})[1]).split("+")
        else:
            parts.append(part.strip())
        del pieces[: part.count("+") + 1]
    return parts


def _holds_weights(text: str) -> bool:
    return Path(text, CONFIG).is_file()


def _parse(spec: str) -> tuple[str, dict[str, object]]:
    """A method's name comes before a folder's, so the folder `jpeg` is written `./jpeg`."""
    builders = {"default": default} | {name: method.build for name, method in DEFENSES.items()}
    text = HASH.sub("", spec)
    head = text.partition(":")[0].strip()
    if head not in builders and text and ("/" in head or is_path(text)):
        return "restore", {"weights": text}
    return specs.parse(text, "defense", builders)


def _build(spec: str, model: nn.Module | None) -> Step:
    name, given = _parse(spec)
    method = DEFENSES[name]
    if method.consults and model is None:
        raise UnperturbError(f"{name} consults a classifier: give it the model.")
    module = method.build(*[model] * method.consults, **given)
    weights = fingerprint(module) if not method.consults and module.state_dict() else ""
    if (wanted := HASH.search(spec)) and wanted[1] != weights:
        raise UnperturbError(
            f"'{spec}' names other weights than these. Drop '{wanted[0]}' to use them."
        )
    text = HASH.sub("", spec)
    is_folder = given == {"weights": text}
    full = text if is_folder else specs.unparse(name, specs.defaults_of(method.build) | given)
    return Step(f"{full}@{weights}" if weights else full, module, method)
