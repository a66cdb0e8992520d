"""Results go to standard output; progress and errors go to standard error.

Under torchrun, only the first process speaks.
"""

import sys
from collections.abc import Generator, Iterable, Sequence
from contextlib import contextmanager

import typer
lazy import rich.console
lazy import rich.progress

from unperturb.launch import follows
lazy from unperturb.cluster import merged
lazy from unperturb.paths import Failure
lazy from unperturb.streams import Progress


def _safe(text: str) -> str:
    """Control characters in a file or class name are shown, not obeyed."""
    return "".join(c if c.isprintable() or c == "\t" else ascii(c)[1:-1] for c in text)


def say(text: str = "") -> None:
    if not follows():
        print(_safe(text), flush=True)


def complain(text: str, always: bool = False) -> None:
    if always or not follows():
        print(_safe(text), file=sys.stderr, flush=True)


def columns(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  ".join(map(str.ljust, row, widths)).rstrip())


@contextmanager
def progress_bar(title: str) -> Generator[Progress]:
    console = rich.console.Console(stderr=True)
    bar = rich.progress.Progress(
        rich.progress.SpinnerColumn(),
        title,
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeElapsedColumn(),
        rich.progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        speed_estimate_period=3600,
        disable=follows() or not console.is_terminal,
    )
    with bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def name_failure(failure: Failure) -> None:
    complain(f"Skipped {failure.file}: {failure.reason}")


def tracked[T](
    title: str, results: Iterable[T | Failure], total: int, failed: list[Failure], size: int
) -> Generator[T]:
    """All processes' results, under a progress bar. Failures are named, and added to `failed`."""
    with progress_bar(title) as progress:
        progress(0, total)
        for done, result in enumerate(merged(results, size), 1):
            if isinstance(result, Failure):
                name_failure(result)
                failed.append(result)
            else:
                yield result
            progress(done, total)


def finish(failed: Sequence[object]) -> None:
    if failed:
        raise typer.Exit(1)
