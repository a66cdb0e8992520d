"""Classifiers: modules from pixels in [0, 1] to logits."""

from unperturb.classifiers.classifier import Classifier, Input, class_name, model_input
from unperturb.classifiers.loading import load_classifier

__all__ = ["Classifier", "Input", "class_name", "load_classifier", "model_input"]
