"""Certified accuracy with the shipped denoisers, at a failure probability of 0.001."""

from common import TUNING_ROWS, machine, parser, table
from small_sets import SmallSet

import unperturb
from unperturb import defaults
from unperturb.hardware import pick_device
from unperturb.report.tables import summary_table

IMAGES = {"cifar10": 500, "photos": 100}
RADII = {"cifar10": (0.25, 0.5), "photos": (0.25,)}


def main() -> None:
    options = parser(__doc__, "certified")
    options.add_argument("--sets", nargs="+", choices=IMAGES, default=list(IMAGES))
    options.add_argument("--images", type=int, help=f"by default {IMAGES}")
    options.add_argument("--samples", type=int, default=defaults.SAMPLES)
    options.add_argument("--early", action="store_true", help="prove only the largest radius")
    options.add_argument("--budget", type=float, help="seconds; a later run goes on from there")
    a = options.parse_args()
    print(machine(pick_device(a.device)))
    for name in a.sets:
        count, photos = a.images or IMAGES[name], name == "photos"
        model = unperturb.load_classifier(defaults.MODEL if photos else name, a.device)
        data = (
            unperturb.load_dataset(a.data / "photos-test", skip=TUNING_ROWS, limit=count)
            if photos
            else SmallSet(name, a.data, a.work, count, a.device).test
        )
        folder = a.work / name
        results = unperturb.evaluate(
            model,
            data,
            eps=RADII[name],
            threats="certified",
            samples=a.samples,
            enough=RADII[name][-1] if a.early else None,
            output=folder,
            budget=a.budget,
            seed=0,
        )
        unperturb.write_report(results, folder / "report.html")
        heading, *rows = summary_table(results)
        table(results["verdict"][0], heading, (row for row in rows if "certified" in row[0]))


if __name__ == "__main__":
    main()
