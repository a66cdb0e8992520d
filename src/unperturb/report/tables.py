"""The results as rows of text, with the heading first, for the terminal and for the page."""

from typing import Any

from unperturb.evaluation.figures import Row
from unperturb.evaluation.words import NORM_NAMES, accuracy, duration, percent, strength

type Table = list[list[str]]


def _cell(figure: Row, defense: Row) -> str:
    worst = f", every draw {percent(figure['worst_draw'])}" if defense["random"] else ""
    return accuracy(figure) + worst


def _decibels(psnr: float | None) -> str:
    return "" if psnr is None else "exact" if psnr >= 100 else f"{psnr:.1f} dB"


def summary_table(results: dict[str, Any]) -> Table:
    """A column for each defense: its worst case under each attacker, and its cost."""
    defenses, norm = results["defenses"], results["settings"]["norm"]
    table = [
        [f"Accuracy on {len(results['images'])} images", *(d["label"] for d in defenses)],
        ["clean", *(_cell(d["clean"], d) for d in defenses)],
    ]
    for cases in zip(*(d["worst_cases"] for d in defenses), strict=True):
        name = f"{cases[0]['threat']}, {strength(cases[0]['eps'], norm)}"
        table.append([name, *map(_cell, cases, defenses)])
    for cases in zip(*(d["certified"]["cases"] for d in defenses if d["certified"]), strict=True):
        name = f"certified, {strength(cases[0]['eps'], norm)}"
        count = cases[0]["images"]
        name += f", {count} images" * (count < len(results["images"]))
        table.append([name, *map(accuracy, cases)])
    for rows in zip(*(d["attacks"] for d in defenses), strict=True):
        if rows[0]["eps"] is None:
            name = f"median {NORM_NAMES[rows[0]['norm']]}, {rows[0]['threat']} {rows[0]['attack']}"
            table.append([name, *map(_distance, rows)])
    return [
        *table,
        ["PSNR of clean images", *(_decibels(d["clean"]["psnr"]) for d in defenses)],
        ["time an image", *(duration(d["seconds_an_image"]) for d in defenses)],
    ]


def _distance(row: Row) -> str:
    median = "not found" if row["median_distance"] is None else f"{row['median_distance']:.4g}"
    return median + f" ({row['not_found']} failed)" * bool(row["not_found"])


def attack_table(defense: Row) -> Table:
    table = [
        [
            "Attacker",
            "Attack",
            "Strength",
            "Accuracy",
            "Images attacked",
            "PSNR to clean",
            "Detector AUC",
            "Detected",
        ]
    ]
    for row in defense["attacks"]:
        if row["check"] == "unbounded":
            continue
        reached, detector = row["reached"], row["detector"]
        attacked = str(reached["images"]) if reached else "0"
        if reached and row["upper_bound"]:
            attacked += f" ({percent(reached['accuracy'])} right)"
        table.append(
            [
                row["threat"],
                f"{row['after']}, then {row['attack']}" if row["check"] else row["attack"],
                strength(row["eps"], row["norm"]),
                _cell(row, defense),
                attacked,
                _decibels(row["psnr"]),
                f"{detector['auc']:.2f}" if detector else "",
                f"{percent(detector['detected'])} of {detector['examples']}" if detector else "",
            ]
        )
    return table


def class_table(defense: Row) -> Table:
    return [["Class", "Images", "Undefended", "Defended", "Points lost"]] + [
        [
            c["name"],
            str(c["images"]),
            percent(c["bare"]),
            percent(c["defended"]),
            f"{100 * (c['bare'] - c['defended']):.1f}",
        ]
        for c in defense["clean"]["classes"]
    ]
