"""A classifier that `train classifier` made."""

from collections.abc import Sequence

import torch

from unperturb.classifiers.architectures import ARCHITECTURES
from unperturb.classifiers.classifier import Classifier, Input
from unperturb.errors import unknown
from unperturb.stored import Stored


class TrainedClassifier(Classifier, Stored):
    kind, tuned = "classifier", True

    def __init__(
        self,
        architecture: str,
        input_size: Sequence[int],
        mean: Sequence[float],
        std: Sequence[float],
        class_names: Sequence[str],
    ) -> None:
        if architecture not in ARCHITECTURES:
            raise unknown("architecture", architecture, ARCHITECTURES)
        channels, height, width = input_size
        network = ARCHITECTURES[architecture](channels, len(class_names), min(height, width))
        network.to(memory_format=torch.channels_last)
        super().__init__(
            network, Input(channels, height, width), mean, std, class_names, name=architecture
        )
        self.settings = {
            "architecture": architecture,
            "input_size": list(input_size),
            "mean": list(mean),
            "std": list(std),
            "class_names": list(class_names),
        }
