"""Putting `results.json` together from whatever has been finished."""

import platform
from collections.abc import Sequence
from dataclasses import asdict
from importlib import metadata
from typing import Any

from unperturb.classifiers import class_name
from unperturb.evaluation.checks import Check, check_defense, check_model
from unperturb.evaluation.figures import Row, attack_row, clean_row, joined, worst_cases
from unperturb.evaluation.journal import FORMAT
from unperturb.evaluation.schedule import Schedule
from unperturb.evaluation.verdict import verdict
from unperturb.paths import Failure

PACKAGES = ("unperturb", "torch", "torchvision", "timm", "pillow", "numpy")


def model_checks(schedule: Schedule) -> list[Check]:
    bare = [batch[0] for batch in schedule.clean]
    probabilities = all(batch["probabilities"] for batch in bare)
    return check_model(joined(bare)["bare_correct"], bare[0]["classes"], probabilities)


def assemble(
    schedule: Schedule, certified: Sequence[Row], names: dict[str, Any], failures: Sequence[Failure]
) -> dict[str, Any]:
    model, classes = schedule.trials.model, schedule.clean[0][0]["classes"]
    examples = schedule.data.examples[: len(schedule.clean) * schedule.size]
    labels = [example.label for example in examples]
    defenses: list[Row] = [
        _defense(schedule, i, labels) | {"certified": certified[i] if certified else None}
        for i in range(len(schedule.subjects))
    ]
    drawn = {row["pictures_predicted"] for d in defenses for row in d["attacks"]} - {None}
    results = names | {
        "format": FORMAT,
        "settings": schedule.journal.settings,
        "versions": {"python": platform.python_version()}
        | {p: metadata.version(p) for p in PACKAGES},
        "images": [{"file": example.name, "label": example.label} for example in examples],
        "class_names": {str(i): class_name(model, i) for i in sorted({*labels, *drawn})},
        "shown": schedule.shown,
        "unreadable": [asdict(failure) for failure in failures],
        "checks": model_checks(schedule) + [c for d in defenses for c in check_defense(d, classes)],
        "defenses": defenses,
    }
    return {"verdict": verdict(results)} | results


def _defense(schedule: Schedule, i: int, labels: list[int]) -> Row:
    subject, trials = schedule.subjects[i], schedule.trials
    clean = joined([batch[i] for batch in schedule.clean])
    rows = [
        attack_row(lane.run, trials.norm, [b[lane.subjects.index(i)] for b in lane.done], clean)
        for lane in schedule.lanes
        if i in lane.subjects
    ]
    names = {label: class_name(trials.model, label) for label in sorted(set(labels))}
    return {
        "label": subject.label,
        "spec": subject.defended.purifier.spec,
        "random": subject.random,
        "gradient_fault": schedule.faults.get(i),
        "seconds_an_image": sum(batch[i]["seconds"] for batch in schedule.clean) / len(labels),
        "clean": clean_row(clean, labels, names),
        "attacks": rows,
        "worst_cases": worst_cases(rows, clean["correct"], trials.norm),
    }
