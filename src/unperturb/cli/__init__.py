"""The command line. Its modules import the library lazily, so that `--help` needs no PyTorch."""

import sys
import warnings

import typer

from unperturb.cli import attack, certify, classify, demo, evaluate, listing, purify, serve, train
from unperturb.cli.options import SeveralValues
from unperturb.cli.terminal import complain
from unperturb.errors import UnperturbError
from unperturb.launch import launched
lazy from unperturb import cluster

SHARED = ("purify", "classify", "certify", "evaluate", "train")

app = typer.Typer(
    help="Remove adversarial perturbations from images, and measure how much protection that buys.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command()(demo.demo)
app.command()(purify.purify)
app.command()(classify.classify)
app.command()(certify.certify)
app.command()(attack.attack)
app.command(cls=SeveralValues)(evaluate.evaluate)
app.add_typer(train.app, name="train")
app.command(cls=SeveralValues)(serve.serve)
app.command("list")(listing.list_methods)


@app.callback()
def _join(context: typer.Context) -> None:
    if launched():
        if context.invoked_subcommand not in SHARED:
            raise UnperturbError(f"Only these commands run under torchrun: {', '.join(SHARED)}.")
        context.with_resource(cluster.joined())


def main(arguments: list[str] | None = None) -> None:
    # Pillow warns a little below our own limit on pixels, which is the one that applies.
    warnings.filterwarnings("ignore", ".*decompression bomb")
    try:
        app(arguments, prog_name="unperturb")
    except UnperturbError as error:
        complain(f"Error: {error}", always=True)
        sys.exit(2)
    except OSError as error:
        where = f": {error.filename}" * bool(error.filename)
        complain(f"Error: {error.strerror or error}{where}", always=True)
        sys.exit(1)
