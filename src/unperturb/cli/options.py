"""Options that mean the same in every command."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from unperturb.errors import UnperturbError

Inputs = Annotated[
    list[Path], Argument(metavar="INPUT...", help="Image files, or folders of them.")
]
Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A folder (with labels.csv, a subfolder a class, or IDX files), an .npz file, "
        "mnist, fashion-mnist or cifar10.",
    ),
]
Output = Annotated[
    Path, Option("--output", "-o", metavar="DIR", file_okay=False, help="Where to write.")
]
Model = Annotated[
    str,
    Option(
        metavar="NAME",
        help="A timm or Hugging Face name, a folder, mnist, fashion-mnist, cifar10, "
        "a torch.export file, or package.module:factory.",
    ),
]
Defense = Annotated[str, Option(metavar="SPEC", help="A defense; see `unperturb list`.")]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda, cuda:1 and so on.")]
Seed = Annotated[
    int | None, Option(metavar="N", help="Repeat a run exactly. By default randomness is fresh.")
]
BatchSize = Annotated[int, Option(metavar="N", min=1, help="Images worked on together.")]
OptionalBatchSize = Annotated[
    int | None,
    Option(
        metavar="N", min=1, help="Images worked on together. By default, chosen for the defense."
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object a line.")]
Sigma = Annotated[
    float | None, Option(metavar="S", help="The noise to certify with. By default, the denoiser's.")
]
Samples = Annotated[int, Option(metavar="N", min=1, help="Noisy copies behind each certificate.")]
Failure = Annotated[float, Option(metavar="P", help="How likely a certificate may be wrong.")]
Enough = Annotated[
    float | None,
    Option(metavar="RADIUS", help="Stop sampling once this is proven, or out of reach."),
]
Norm = Annotated[str, Option(metavar="linf|l2", help="The norm that ε is measured in.")]
Split = Annotated[str, Option(metavar="test|train", help="For IDX files and named data sets.")]
Skip = Annotated[int, Option(metavar="N", min=0, help="Leave out the first N images.")]
Limit = Annotated[int | None, Option(metavar="N", min=1, help="Use only N images.")]


class SeveralValues(TyperCommand):
    """After DATA, `--eps 1/255 2/255` means `--eps 1/255 --eps 2/255`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = {name: p for p in self.params for name in p.opts if name.startswith("-")}
        spread: list[str] = []
        current, owed = None, False
        has_data = all(p.opts[0].startswith("-") for p in self.params)
        for argument in args:
            if argument.startswith("-") and not owed:
                current = options.get(argument.partition("=")[0])
                owed = bool(current) and "=" not in argument and not getattr(current, "is_flag", 0)
            elif owed:
                owed = False
            elif has_data and current and current.multiple:
                spread.append(current.opts[0])
            else:
                has_data = True
            spread.append(argument)
        return super().parse_args(ctx, spread)


def seconds(text: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(s|m|min|h|)", text.strip())
    if not match or not float(match[1]):
        raise UnperturbError(f"'{text}' is not a length of time such as 90s, 10m or 2h.")
    return float(match[1]) * {"m": 60, "h": 3600}.get(match[2][:1], 1)


def share(text: str) -> float:
    match = re.fullmatch(r"(\d*\.?\d+) *(%?)", text.strip())
    if not match or (value := float(match[1]) / (100 if match[2] else 1)) > 1:
        raise UnperturbError(f"'{text}' is not a share such as 0.7 or 70%.")
    return value
