"""The text form of a method and its settings: `name[:key=value,...]`."""

import inspect
import math
import typing
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

from unperturb.errors import UnperturbError, unknown

_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def number(text: str | float) -> float:
    """A decimal, or a fraction such as `8/255`."""
    try:
        return float(Fraction(text.replace(" ", "") if isinstance(text, str) else text))
    except ValueError, ZeroDivisionError, OverflowError:
        raise UnperturbError(f"'{text}' is not a number such as 0.03 or 8/255.") from None


def settings_of(method: Callable[..., object]) -> dict[str, inspect.Parameter]:
    """A method's settings: its keyword-only parameters."""
    parameters = inspect.signature(method).parameters
    return {name: p for name, p in parameters.items() if p.kind is p.KEYWORD_ONLY}


def defaults_of(method: Callable[..., object]) -> dict[str, Any]:
    return {name: p.default for name, p in settings_of(method).items() if p.default is not p.empty}


def parse(
    spec: str, kind: str, methods: Mapping[str, Callable[..., object]]
) -> tuple[str, dict[str, Any]]:
    """The name in `spec` and the settings that it gives, typed as the method annotates them."""
    name, _, rest = (part.strip() for part in spec.partition(":"))
    if name not in methods:
        raise unknown(kind, name, methods)
    known = settings_of(methods[name])
    given: dict[str, Any] = {}
    for pair in rest.split(",") if rest else ():
        key, equals, value = (part.strip() for part in pair.partition("="))
        if key not in known:
            raise unknown(f"setting of {name}", key, known)
        if not equals or key in given:
            raise UnperturbError(f"In '{spec}', give {key} once, as {key}=VALUE.")
        annotation = known[key].annotation
        wanted = (typing.get_args(annotation) or (annotation,))[0]
        try:
            given[key] = _convert(value, wanted)
        except ValueError, KeyError:
            what = {bool: "true or false", int: "a whole number"}.get(wanted, "a number")
            raise UnperturbError(f"In '{spec}', {key} must be {what}, not '{value}'.") from None
    return name, given


def _convert(text: str, wanted: object) -> object:
    if wanted is bool:
        return _TRUTHS[text.lower()]
    return int(text) if wanted is int else number(text) if wanted is float else text


def unparse(name: str, settings: Mapping[str, object]) -> str:
    """The spec that `parse` reads back as `name` and `settings`. Unset ones are left out."""
    pairs = [
        f"{key}={str(value).lower() if isinstance(value, bool) else value}".replace("e+", "e")
        for key, value in settings.items()
        if value is not None
    ]
    return f"{name}:{','.join(pairs)}" if pairs else name


def within(name: str, value: float, low: float, high: float = math.inf) -> None:
    """Refuse a setting outside its range."""
    if not low <= value <= high:
        bounds = f"at least {low}" if high == math.inf else f"from {low} to {high}"
        raise UnperturbError(f"{name} must be {bounds}, not {value}.")
