"""What defenses are worth on the reporting photos at 4/255, against an attacker who knows them."""

from common import TUNING_ROWS, parser, table

import unperturb
from unperturb.report.tables import summary_table


def main() -> None:
    options = parser(__doc__, "protection")
    options.add_argument("--photos", type=int, default=400)
    options.add_argument(
        "--defense", nargs="+", default=["jpeg", "quantize", "dip-fast", "default"]
    )
    options.add_argument("--attack", nargs="+", default=["apgd"])
    options.add_argument("--threat", nargs="+", default=["adaptive"])
    arguments = options.parse_args()
    model = unperturb.load_classifier(device=arguments.device)
    photos = unperturb.load_dataset(
        arguments.data / "photos-test", model, skip=TUNING_ROWS, limit=arguments.photos
    )
    results = unperturb.evaluate(
        model,
        photos,
        arguments.defense,
        arguments.attack,
        "4/255",
        threats=arguments.threat,
        output=arguments.work,
        seed=0,
        notify=print,
    )
    unperturb.write_report(results, arguments.work / "report.html")
    print(*results["verdict"], sep="\n")
    heading, *rows = summary_table(results)
    table("Accuracy", heading, rows)


if __name__ == "__main__":
    main()
