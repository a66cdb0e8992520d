"""`report.html`: one offline file, drawn from `results.json` alone."""

import json
import os
from pathlib import Path
from typing import Any

import jinja2

from unperturb import defaults
from unperturb.errors import UnperturbError
from unperturb.evaluation import words
from unperturb.evaluation.journal import FORMAT
from unperturb.files import write_bytes
from unperturb.report import plots, tables


def write_report(
    results: dict[str, Any] | str | os.PathLike[str], path: str | os.PathLike[str]
) -> None:
    """Draw the page from what `evaluate` returned, or from the path of its `results.json`."""
    if not isinstance(results, dict):
        results = dict(json.loads(Path(results).read_bytes()))
    if results.get("format") != FORMAT:
        raise UnperturbError(
            f"These results have format {results.get('format')}, and this release reads {FORMAT}."
        )
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    page = environment.get_template("page.html").render(
        results=results, plots=plots, tables=tables, words=words, false_alarms=defaults.FALSE_ALARMS
    )
    write_bytes(Path(path), page.encode(errors="replace"))
