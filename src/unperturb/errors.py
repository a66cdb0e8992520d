"""The error for mistakes that the caller can put right."""

from collections.abc import Iterable
from typing import Any
lazy import difflib
lazy import importlib


class UnperturbError(ValueError):
    """Bad input or a wrong call. The message names the cause, and is fit to show to a user."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UnperturbError:
    """The error for a name that is not among `known`, with the nearest match as a hint."""
    choices = list(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return UnperturbError(
        f"Unknown {kind} '{name}'.{hint} Choices: {', '.join(choices) or 'there are none'}."
    )


def extra(module: str, name: str) -> Any:
    """A module that comes with the optional extra of this `name`."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UnperturbError(
            f'This needs {error.name}, which isn\'t installed. Run: pip install "unperturb[{name}]"'
        ) from error
