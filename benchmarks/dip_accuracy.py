"""`dip-fast` on the reporting photos: clean, and under FGSM at 2/255 saved as PNG (unaware)."""

from pathlib import Path

import torch
from common import TUNING_ROWS, cached, machine, parser, table

import unperturb
from unperturb.batches import Prediction, classify_files
from unperturb.classifiers import Classifier
from unperturb.datasets import Dataset
from unperturb.evaluation.figures import figure
from unperturb.evaluation.words import accuracy
from unperturb.modules import device_of


def score(model: Classifier, spec: str, photos: Dataset, work: Path) -> str:
    """The accuracy of what `unperturb classify` does with the files."""
    defended = unperturb.defend(model, spec)
    paths = [example.path for example in photos.examples if example.path]

    def classify() -> list[int]:
        results = classify_files(defended, paths, seed=0, size=16)
        return [result.label if isinstance(result, Prediction) else -1 for result in results]

    name = f"{Path(photos.source).name}-{len(photos)}-{defended.purifier.spec}".replace(":", "-")
    labels = torch.tensor(cached(work / f"{name}.json", classify))
    return accuracy(figure(labels == torch.tensor([example.label for example in photos.examples])))


def main() -> None:
    options = parser(__doc__, "dip-fast-accuracy")
    options.add_argument("--photos", type=int, default=400)
    options.add_argument("--defense", nargs="+", default=["none", "dip-fast"])
    arguments = options.parse_args()
    model = unperturb.load_classifier(device=arguments.device)
    print(machine(device_of(model)))
    source, folder = arguments.data / "photos-test", arguments.work / f"fgsm-{arguments.photos}"
    clean = unperturb.load_dataset(source, model, skip=TUNING_ROWS, limit=arguments.photos)
    if not (folder / "labels.csv").exists():
        unperturb.write_examples(model, clean, "fgsm", folder, eps="2/255")
    sets = clean, unperturb.load_dataset(folder, model)
    rows = [
        [spec, *(score(model, spec, s, arguments.work) for s in sets)] for spec in arguments.defense
    ]
    table(f"{len(clean)} photos", ["Defense", "Clean", "FGSM, 2/255"], rows)


if __name__ == "__main__":
    main()
