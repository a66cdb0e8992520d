"""Time an image for our defenses and for Algorithm 2, classifier included.

All get the same photos at paper ε 8, and the same threads. Run it on an idle machine.
"""

import functools
import itertools

from common import machine, parser, reporting_photos, table, timed
from paper_eps import paper_examples

import unperturb
from unperturb.defenses.dip.trace import tracing
from unperturb.modules import device_of
from unperturb.seeds import seeded

FAST = ("default", "default:views=1", "dip-fast")


def main() -> None:
    options = parser(__doc__, "speed")
    options.add_argument("--photos", type=int, default=2)
    arguments = options.parse_args()
    model = unperturb.load_classifier(device=arguments.device)
    print(machine(device_of(model)))
    inputs = paper_examples(model, *reporting_photos(arguments.data, model, arguments.photos))
    measured = []
    for spec, eps in *itertools.product(FAST, (8, 0)), ("dip-adaptive:restarts=true", 8):
        defended = unperturb.defend(model, spec)
        if spec in FAST:
            defended(inputs[eps])  # Warms up the kernels.
        with seeded(0), tracing() as traces:
            seconds = timed(functools.partial(defended, inputs[eps]))[1]
        steps = sum(len(trace.psnr) for trace in traces)
        measured.append((spec, eps, steps / arguments.photos, seconds / arguments.photos))
    rows = [
        [
            f"`{spec}`",
            "attacked" if eps else "clean",
            f"{steps:.0f}" if steps else "",
            f"{s:.3g}",
            f"{measured[-1][3] / s:.0f}×",
        ]
        for spec, eps, steps, s in measured
    ]
    table(f"{arguments.photos} photos", ["Defense", "Photos", "Steps", "Seconds", "Speed"], rows)


if __name__ == "__main__":
    main()
