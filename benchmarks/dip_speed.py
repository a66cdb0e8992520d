"""Time an image for `dip-fast` and for Algorithm 2, classifier included. Run it on an idle machine.

Both get the same photos at paper ε 8, the same threads and the same precision.
"""

import functools

from common import machine, parser, reporting_photos, table, timed
from paper_eps import paper_examples

import unperturb
from unperturb.defenses.dip.trace import tracing
from unperturb.modules import device_of, predict
from unperturb.seeds import seeded


def main() -> None:
    options = parser(__doc__, "dip-speed")
    options.add_argument("--photos", type=int, default=2)
    arguments = options.parse_args()
    model = unperturb.load_classifier(device=arguments.device)
    print(machine(device_of(model)))
    inputs = paper_examples(model, *reporting_photos(arguments.data, model, arguments.photos))
    predict(unperturb.defend(model, "dip-fast"), inputs[2])  # Warms up the kernels.
    measured = []
    for spec, eps in ("dip-fast", 8), ("dip-fast", 0), ("dip-adaptive:restarts=true", 8):
        with seeded(0), tracing() as traces:
            seconds = timed(functools.partial(unperturb.defend(model, spec), inputs[eps]))[1]
        steps = sum(len(trace.psnr) for trace in traces)
        measured.append((spec, eps, steps / arguments.photos, seconds / arguments.photos))
    rows = [
        [
            f"`{spec}`",
            "attacked" if eps else "clean",
            f"{steps:.0f}",
            f"{s:.3g}",
            f"{measured[-1][3] / s:.0f}×",
        ]
        for spec, eps, steps, s in measured
    ]
    table(f"{arguments.photos} photos", ["Defense", "Photos", "Steps", "Seconds", "Speed"], rows)


if __name__ == "__main__":
    main()
