"""From each image's outcomes to the figures of `results.json`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from unperturb import defaults
from unperturb.evaluation.outcomes import PER_IMAGE, Outcome
from unperturb.evaluation.plan import THREATS, Run
from unperturb.evaluation.statistics import paired, roc, wilson

type Row = dict[str, Any]


def joined(batches: Sequence[Outcome]) -> Outcome:
    return {name: [value for batch in batches for value in batch[name]] for name in PER_IMAGE}


def figure(correct: ArrayLike, upper_bound: bool = False) -> Row:
    """Accuracy, from the share of draws in which each image was right."""
    shares = np.asarray(correct, float)
    return {
        "accuracy": float(shares.mean()),
        "interval": wilson(float(shares.mean()), len(shares)),
        "worst_draw": float((shares == 1).mean()),
        "images": len(shares),
        "upper_bound": upper_bound,
    }


def _mean(values: Sequence[float | None]) -> float | None:
    return float(np.mean(known)) if (known := [v for v in values if v is not None]) else None


def clean_row(clean: Outcome, labels: Sequence[int], names: dict[int, str]) -> Row:
    """A defense on clean images, with what it costs each class."""
    truth, bare, ours = (
        np.array(labels),
        np.array(clean["bare_correct"]),
        np.array(clean["correct"]),
    )
    lost, *interval = paired(bare, ours)
    classes: list[Row] = [
        {
            "label": label,
            "name": name,
            "images": int((truth == label).sum()),
            "bare": float(bare[truth == label].mean()),
            "defended": float(ours[truth == label].mean()),
        }
        for label, name in names.items()
    ]
    return figure(ours) | {
        "lost": lost,
        "lost_interval": interval,
        "psnr": _mean(clean["psnr"]),
        "classes": sorted(classes, key=lambda c: (c["defended"] - c["bare"]) * c["images"]),
        "outcomes": {name: clean[name] for name in ("correct", "predicted", "score")},
    }


def attack_row(run: Run, norm: str, batches: Sequence[Outcome], clean: Outcome) -> Row:
    """One attack's own figure. Images that it didn't reach count as if it had failed on them."""
    outcome = joined(batches)
    reached = len(outcome["correct"])
    rest = [] if run.check == "unbounded" and reached else clean["correct"][reached:]
    row = figure(outcome["correct"] + rest, upper_bound=bool(rest)) | {
        "threat": run.threat,
        "attack": run.label,
        "spec": run.attacker.spec,
        "eps": run.eps,
        "norm": run.attacker.norm(norm),
        "iterative": run.attacker.method.iterative,
        "gradients": run.attacker.method.gradients,
        "victim": run.victim,
        "check": run.check,
        "after": run.after and run.after.label,
        "reached": figure(outcome["correct"]) if reached else None,
        "psnr": _mean(outcome["psnr"]),
        "problem": next((batch["problem"] for batch in batches if "problem" in batch), None),
        "pictures": batches[0].get("pictures") if batches else None,
        "pictures_predicted": batches[0].get("pictures_predicted") if batches else None,
        "outcomes": outcome,
    }
    direct = run.victim == "defense"
    was_right = np.array(clean["correct" if direct else "bare_correct"][:reached]) > 0.5
    fooled = was_right & (np.array(outcome["correct" if direct else "bare_correct"]) <= 0.5)
    row["detector"] = _detector(clean["score"], np.array(outcome["score"])[fooled].tolist())
    if run.eps is None:
        distances = np.array([np.inf if d is None else d for d in outcome["distance"]])[was_right]
        median = np.median(distances) if len(distances) else np.inf
        row["median_distance"] = float(median) if np.isfinite(median) else None
        row["not_found"] = int(np.isinf(distances).sum())
    return row


def _detector(clean: list[float], attacked: list[float]) -> Row | None:
    if not attacked or not any(clean + attacked):
        return None
    area, curve = roc(clean, attacked)
    detected = max(y for x, y in curve if x <= defaults.FALSE_ALARMS)
    return {"auc": area, "detected": detected, "examples": len(attacked), "curve": curve}


def worst_cases(rows: Sequence[Row], clean: Sequence[float], norm: str) -> list[Row]:
    """At each strength and threat model: an image must survive all that attacker could have run."""
    cases = []
    counted = [row for row in rows if row["check"] != "unbounded"]
    for threat, eps in dict.fromkeys((r["threat"], r["eps"]) for r in counted):
        worst, cut = np.array(clean), False
        for row in counted:
            if THREATS.index(row["threat"]) > THREATS.index(threat):
                continue
            correct = np.array(row["outcomes"]["correct"])
            if eps is not None and row["eps"] is None and row["norm"] == norm:
                inside = [d is not None and d <= eps for d in row["outcomes"]["distance"]]
                correct = np.where(inside, correct, 1)
            elif (eps is None) != (row["eps"] is None) or (eps is not None and row["eps"] > eps):
                continue
            worst[: len(correct)] = np.minimum(worst[: len(correct)], correct)
            cut |= row["upper_bound"]
        # No unfinished attack could lower a figure of zero.
        case = figure(worst, upper_bound=bool(cut and worst.any()))
        cases.append(case | {"threat": threat, "eps": eps, "correct": worst.tolist()})
    return sorted(cases, key=lambda c: (c["eps"] is None, c["eps"], THREATS.index(c["threat"])))
