"""Purifiers: steps run from left to right, built from a spec or from a user's own function."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from unperturb import defaults, specs
from unperturb.defenses.gradients import Transform
from unperturb.defenses.table import DEFAULT, DEFENSES, Method
from unperturb.defenses.tiles import in_tiles
from unperturb.errors import UnperturbError
from unperturb.identity import describe, fingerprint
from unperturb.pixels import checked

type Defense = str | Transform | Sequence[str | Transform]
"""A spec, a function or module from images to images, or a list of those to chain."""


@dataclass(frozen=True)
class Step:
    spec: str
    """The step in full: every setting, and a hash of any weights."""
    transform: Transform
    method: Method | None = None
    """Its row of the table, or None for a user's own."""
    shift: int = 0
    """How far it wants the classifier's view moved."""

    @property
    def name(self) -> str:
        return self.spec.partition("@")[0].partition(":")[0]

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
        for step in self.steps if len(images) else ():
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
    return any(DEFENSES[_parse(part)[0]].consults for part in spec.split("+"))


def _steps(defense: Defense, model: nn.Module | None) -> list[Step]:
    match defense:
        case str():
            return [_build(part, model) for part in defense.split("+")]
        case Purifier():
            return list(defense.steps)
        case [_, *_]:
            return [step for part in defense for step in _steps(part, model)]
        case _ if callable(defense):
            return [Step(describe(defense), defense)]
    raise UnperturbError(f"A defense is a spec, a purifier or a list of them, not {defense!r}.")


def _parse(spec: str) -> tuple[str, dict[str, object], str]:
    builders = {name: method.build for name, method in DEFENSES.items()}
    text, _, weights = spec.partition("@")
    name, given = specs.parse(text, "defense", {"default": builders[DEFAULT]} | builders)
    return DEFAULT if name == "default" else name, given, weights


def _build(spec: str, model: nn.Module | None) -> Step:
    name, given, wanted = _parse(spec)
    method = DEFENSES[name]
    if method.consults and model is None:
        raise UnperturbError(f"{name} consults a classifier: give it the model.")
    module = method.build(*[model] * method.consults, **given)
    weights = fingerprint(module) if not method.consults and module.state_dict() else ""
    if wanted and wanted != weights:
        raise UnperturbError(
            f"'{spec}' names other weights than this release's. Drop '@{wanted}' to use these."
        )
    full = specs.unparse(name, specs.defaults_of(method.build) | given)
    return Step(
        f"{full}@{weights}" if weights else full, module, method, getattr(module, "shift", 0)
    )
