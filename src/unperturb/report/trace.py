"""The picture of a fit: snapshots, PSNR, the smoothed curves and the stops."""

import itertools
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from unperturb.defenses.dip.trace import Trace
from unperturb.drawing import COLOURS, save_png, show, tidy

SNAPSHOTS = 6


def draw_trace(trace: Trace, path: Path) -> None:
    stops = sorted(set(trace.stops.values()))[-SNAPSHOTS:]
    others = sorted(trace.snapshots.keys() - {*stops})
    room = SNAPSHOTS - len(stops)
    steps = sorted([*stops, *(others[:: -(-len(others) // room)] if room and others else [])])
    figure = Figure(figsize=(11, 6), layout="constrained")
    grid = figure.add_gridspec(2, 1, height_ratios=[2, 4])
    top, bottom = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    *panels, last = top.subplots(1, len(steps) + 1)
    for axes, step in zip(panels, steps, strict=True):
        names = ", ".join(name for name, at in trace.stops.items() if at == step)
        show(axes, trace.snapshots[step], f"Step {step}" + f"\n({names})" * bool(names))
    show(last, trace.target, "Input")
    plot = bottom.subplots()
    x = range(1, len(trace.psnr) + 1)
    plot.plot(x, trace.psnr, color="0.35", lw=1, marker="o" if len(x) < 50 else "", label="PSNR")
    colours = dict(zip({**trace.rules, **trace.stops}, itertools.cycle(COLOURS)))
    for name, rule in trace.rules.items():
        plot.plot(x, rule.curve(trace.psnr), color=colours[name], label=f"Smoothed, {name}")
    if trace.enough is not None and trace.enough < max(trace.psnr) + 15:
        plot.axhline(trace.enough, color=COLOURS[1], label="Close enough for this perturbation")
    for name, step in trace.stops.items():
        plot.axvline(step, color=colours[name], ls="--", label=f"{name.capitalize()}: step {step}")
    plot.set(xlabel="Step", ylabel="PSNR to the input (dB)")
    plot.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    plot.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    tidy(plot)
    save_png(figure, path)
