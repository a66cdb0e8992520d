"""Classifiers: modules from pixels in [0, 1] to logits."""

from unperturb.classifiers.classifier import Classifier, Input, as_shown, class_name, model_input
from unperturb.classifiers.loading import load_classifier
from unperturb.classifiers.own_models import normalized

__all__ = [
    "Classifier",
    "Input",
    "as_shown",
    "class_name",
    "load_classifier",
    "model_input",
    "normalized",
]
