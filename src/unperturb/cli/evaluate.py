from typing import Annotated, Any

from typer import Option

from unperturb import defaults
from unperturb.cli import options
from unperturb.cli.terminal import columns, complain, finish, name_failure, progress_bar, say
from unperturb.launch import follows
lazy from unperturb.classifiers import load_classifier
lazy from unperturb.datasets import load_dataset
lazy from unperturb.evaluation.runner import evaluate as run
lazy from unperturb.evaluation.verdict import shortfalls, tested
lazy from unperturb.evaluation.words import percent
lazy from unperturb.paths import Failure
lazy from unperturb.report import write_report
lazy from unperturb.report.tables import summary_table

CLASSES_SHOWN = 5


def evaluate(
    data: options.Data,
    output: options.Output,
    model: options.Model = defaults.MODEL,
    defense: Annotated[
        list[str] | None,
        Option(metavar="SPEC...", help="Defenses; the bare model is always tested too."),
    ] = None,
    attack: Annotated[
        list[str] | None, Option(metavar="SPEC...", help="Attacks. By default, a standard set.")
    ] = None,
    eps: Annotated[
        list[str] | None, Option(metavar="E...", help="Strengths. By default 4/255, or 0.5 for L2.")
    ] = None,
    norm: Annotated[
        str | None, Option(metavar="linf|l2", help="The norm of ε. By default linf; l2 to certify.")
    ] = None,
    threat: Annotated[
        list[str] | None,
        Option(
            metavar="NAME...",
            help="Of unaware, black-box, adaptive and certified. By default, the first three.",
        ),
    ] = None,
    surrogate: Annotated[
        str | None, Option(metavar="NAME", help="Also use examples made on this other model.")
    ] = None,
    grid: Annotated[bool, Option("--grid", help="Keep examples on the 8-bit grid.")] = False,
    budget: Annotated[
        str | None, Option(metavar="TIME", help="Stop after 90s, 10m or 2h. Run again to go on.")
    ] = None,
    min_accuracy: Annotated[
        str, Option(metavar="SHARE", help="Exit with 1 unless every defense is shown to keep this.")
    ] = "0",
    draws: Annotated[
        int, Option(metavar="N", min=1, help="Verdicts on a random defense.")
    ] = defaults.DRAWS,
    eot: Annotated[
        int, Option(metavar="N", min=1, help="Draws in each gradient through a random defense.")
    ] = defaults.EOT_DRAWS,
    sigma: options.Sigma = None,
    samples: options.Samples = defaults.SAMPLES,
    failure: options.Failure = defaults.FAILURE,
    enough: options.Enough = None,
    split: options.Split = "test",
    skip: options.Skip = 0,
    limit: options.Limit = None,
    device: options.Device = "auto",
    seed: options.Seed = None,
    batch_size: options.BatchSize = defaults.BATCH_SIZE,
) -> None:
    """Measure defenses under attack, and write results.json and report.html."""
    minimum = options.share(min_accuracy)
    allowed = None if budget is None else options.seconds(budget)
    classifier = load_classifier(model, device)
    dataset = load_dataset(data, classifier, split=split, skip=skip, limit=limit)
    other = load_classifier(surrogate, device) if surrogate else None
    with progress_bar("Evaluating") as progress:
        results = run(
            classifier,
            dataset,
            defense or None,
            attack,
            eps,
            norm=norm,
            threats=threat,
            surrogate=other,
            grid=grid,
            output=output,
            budget=allowed,
            seed=seed,
            batch_size=batch_size,
            draws=draws,
            eot=eot,
            sigma=sigma,
            samples=samples,
            failure=failure,
            enough=enough,
            progress=progress,
            notify=complain,
        )
    if not follows():
        write_report(results, output / "report.html")
    _show(results)
    say(f"Wrote {output / 'results.json'} and {output / 'report.html'}.")
    for failure in results["unreadable"]:
        name_failure(Failure(**failure))
    for reason in (reasons := shortfalls(results, minimum)):
        complain(f"--min-accuracy is not met: {reason}.")
    finish(
        results["unreadable"] or reasons or [c for c in results["checks"][:1] if not c["passed"]]
    )


def _show(results: dict[str, Any]) -> None:
    for line in results["verdict"]:
        say(line)
    say()
    columns(summary_table(results))
    say()
    for defense in tested(results):
        if hurt := [c for c in defense["clean"]["classes"] if c["defended"] < c["bare"]]:
            losses = (
                f"{c['name']} {percent(c['bare'])} → {percent(c['defended'])}"
                for c in hurt[:CLASSES_SHOWN]
            )
            say(f"Clean classes that {defense['label']} hurts most: {'; '.join(losses)}.")
    for check in results["checks"][1:]:
        if not check["passed"]:
            say(f"Failed check: {check['message']}")
