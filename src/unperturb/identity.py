"""Telling whether a model, a purifier or an attack is the one that an earlier run used."""

import functools
import hashlib
import json
import re
import types

import torch
from torch import Tensor, nn

from unperturb.stored import Stored


def _digest(tensors: list[Tensor], text: str = "") -> str:
    digest = hashlib.sha256(text.encode())
    for tensor in tensors:
        digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy())
    return digest.hexdigest()[:16]


def fingerprint(module: nn.Module) -> str:
    """A hash of the weights and buffers, and of the settings of any stored network among them."""
    tensors = [value for value in module.state_dict().values() if isinstance(value, Tensor)]
    settings = [part.settings for part in module.modules() if isinstance(part, Stored)]
    return _digest(tensors, json.dumps(settings, sort_keys=True) * bool(settings))


def describe(thing: object) -> str:
    """A name for a user's function or module, with a hash that changes when it does."""
    inner = thing.func if isinstance(thing, functools.partial) else thing
    name = getattr(inner, "__name__", type(inner).__name__).strip("<>")
    return f"{name}@{hashlib.sha256(_substance(thing).encode()).hexdigest()[:16]}"


def _substance(thing: object, depth: int = 0) -> str:
    """What decides a callable's behaviour, as far as it can be seen: code, settings and weights."""
    inside: list[object]
    match thing:
        case None | bool() | int() | float() | str() | bytes():
            return repr(thing)
        case Tensor():
            return _digest([thing])
        case _ if depth > 4:
            return type(thing).__qualname__
        case nn.Module():
            plain = [
                value
                for part in thing.modules()
                for key, value in vars(part).items()
                if key != "training"
                and key[0] != "_"
                and (callable(value) or isinstance(value, int | float | str))
            ]
            inside = [
                re.sub(r" at 0x\w+", "", repr(thing)),
                fingerprint(thing),
                type(thing).forward,
                plain,
            ]
        case functools.partial():
            inside = [thing.func, thing.args, thing.keywords]
        case types.FunctionType():
            cells = [cell.cell_contents for cell in thing.__closure__ or ()]
            scalars = [c for c in cells if not isinstance(c, list | dict)]
            inside = [thing.__code__, thing.__defaults__, thing.__kwdefaults__, scalars]
        case types.MethodType():
            inside = [thing.__func__, thing.__self__]
        case types.CodeType():
            inside = [thing.co_code, thing.co_consts, thing.co_names]
        case dict():
            inside = list(thing.items())
        case list() | tuple():
            return f"({','.join(_substance(item, depth) for item in thing)})"
        case _:
            inside = [
                getattr(thing, "__qualname__", type(thing).__qualname__),
                getattr(thing, "__dict__", {}).copy(),
            ]
    return ",".join(_substance(item, depth + 1) for item in inside)
