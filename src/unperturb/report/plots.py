"""The report's plots, as SVG images."""

import base64
import io
import warnings
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from unperturb.drawing import COLOURS, tidy
from unperturb.evaluation.figures import Row
from unperturb.evaluation.plan import THREATS
from unperturb.evaluation.verdict import headline
from unperturb.evaluation.words import NORM_NAMES, strength

MARKERS = "osD^vPX*<>"


def _style(i: int) -> dict[str, Any]:
    return {
        "color": COLOURS[(i - 1) % len(COLOURS)] if i else "0.45",
        "marker": MARKERS[i % len(MARKERS)],
    }


def _panels(titles: list[str], ylabel: str = "Accuracy") -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(2 + 3 * min(len(titles), 3), 3.3), layout="constrained")
    panels = list(figure.subplots(1, len(titles), sharey=True, squeeze=False)[0])
    for axes, title in zip(panels, titles, strict=True):
        axes.set_title(title, fontsize=11)
        axes.set_ylim(-0.04, 1.04)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        tidy(axes)
    panels[0].set_ylabel(ylabel)
    return figure, panels


def _finish(figure: Figure) -> str:
    entries = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    legend = figure.legend(entries.values(), entries, loc="outside right center", frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # Of missing glyphs.
        figure.savefig(file, format="svg", metadata={"Date": None})
    return base64.b64encode(file.getvalue()).decode()


def _points(
    axes: Axes, x: list[float], figures: list[Row], i: int, label: str, line: str = "-"
) -> None:
    y = [f["accuracy"] for f in figures]
    bars = [[abs(f["interval"][end] - f["accuracy"]) for f in figures] for end in (0, 1)]
    axes.errorbar(
        x, y, bars, label=f" {label[:40]}", ls=line, elinewidth=0.7, capsize=2, **_style(i)
    )
    bounds = [(a, f["accuracy"]) for a, f in zip(x, figures, strict=True) if f["upper_bound"]]
    if bounds:
        axes.plot(*zip(*bounds, strict=True), ls="", mfc="white", zorder=3, **_style(i))


def against_strength(results: dict[str, Any]) -> str | None:
    cases = [c for c in results["defenses"][0]["worst_cases"] if c["eps"] is not None]
    if not (threats := [t for t in THREATS if any(c["threat"] == t for c in cases)]):
        return None
    figure, panels = _panels(threats)
    norm = results["settings"]["norm"]
    scale, unit = (255, ", in 255ths") if norm == "linf" else (1, "")
    for axes, threat in zip(panels, threats, strict=True):
        for i, defense in enumerate(results["defenses"]):
            own = [
                c for c in defense["worst_cases"] if c["threat"] == threat and c["eps"] is not None
            ]
            _points(
                axes,
                [0, *(scale * c["eps"] for c in own)],
                [defense["clean"], *own],
                i,
                defense["label"],
            )
        axes.set_xlabel(f"{NORM_NAMES[norm]} strength{unit}")
    return _finish(figure)


def against_radius(results: dict[str, Any]) -> str | None:
    if not (proof := results["defenses"][0]["certified"]):
        return None
    figure, (axes,) = _panels([f"σ = {proof['sigma']:g}, {proof['samples']:,} samples"])
    figure.set_figwidth(8)
    for i, defense in enumerate(results["defenses"]):
        radii, cases = defense["certified"]["radii"], defense["certified"]["cases"]
        end = proof["enough"] or proof["largest_radius"]
        steps = sorted({0, end, *(radius for radius in radii if radius < end)})
        shares = [sum(radius > step for radius in radii) / len(radii) for step in steps]
        axes.step(steps, shares, where="post", color=_style(i)["color"])
        _points(axes, [case["eps"] for case in cases], cases, i, defense["label"], line="")
    axes.set(xlabel="L2 radius", ylabel="Certified accuracy")
    return _finish(figure)


def against_time(results: dict[str, Any]) -> str | None:
    defenses, norm = results["defenses"], results["settings"]["norm"]
    if not defenses[0]["worst_cases"]:
        return None
    eps = headline(defenses[0])["eps"]
    cases = [[c for c in d["worst_cases"] if c["eps"] == eps] for d in defenses]
    figure, panels = _panels([f"{c['threat']}, {strength(eps, norm)}" for c in cases[0]])
    times = [1000 * d["seconds_an_image"] for d in defenses]
    for i, defense in enumerate(defenses):
        for axes, case in zip(panels, cases[i], strict=True):
            _points(axes, [times[i]], [case], i, defense["label"])
    for axes in panels:
        axes.set_xlabel("Milliseconds an image")
        if max(times) > 20 * min(times):
            axes.set_xscale("log")
        else:
            axes.set_xlim(0, 1.15 * max(times))
    return _finish(figure)


def detector_curves(defense: Row) -> str | None:
    rows = [row for row in defense["attacks"] if row["detector"] and not row["check"]]
    if not (rows := [row for row in rows if row["eps"] in (None, headline(defense)["eps"])]):
        return None
    figure, (axes,) = _panels([""], "Successful attacks flagged")
    figure.set_figwidth(7.5)
    for i, row in enumerate(rows, 1):
        label = f"{row['threat']} {row['attack']}"[:44]
        axes.plot(
            *zip(*row["detector"]["curve"], strict=True), color=_style(i)["color"], label=label
        )
    axes.plot([0, 1], [0, 1], color="0.7", ls=":", label="guessing")
    axes.set_xlabel("Clean images flagged")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return _finish(figure)
