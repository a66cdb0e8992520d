"""Remove adversarial perturbations from images, and measure how much protection that buys."""

lazy import unperturb.attacks as attacks
lazy from unperturb.classifiers import load_classifier, normalized
lazy from unperturb.datasets import load_dataset
lazy from unperturb.defenses import defend, purifier
lazy from unperturb.defenses.detector import Detector
lazy from unperturb.defenses.restore.restorer import Restorer
lazy from unperturb.defenses.smoothing import certify
lazy from unperturb.errors import UnperturbError
lazy from unperturb.evaluation.examples import write_examples
lazy from unperturb.evaluation.runner import evaluate
lazy from unperturb.report import write_report
lazy from unperturb.training.classifier import train_classifier
lazy from unperturb.training.purifier import train_purifier

__all__ = [
    "Detector",
    "Restorer",
    "UnperturbError",
    "attacks",
    "certify",
    "defend",
    "evaluate",
    "load_classifier",
    "load_dataset",
    "normalized",
    "purifier",
    "train_classifier",
    "train_purifier",
    "write_examples",
    "write_report",
]
