"""Attacked photos to train the photo restorer on: python recipes/photo_attacks.py TRAINING_PHOTOS

Each part is one attack on one victim, and is kept as a file, so a stopped run loses only one.
"""

import argparse
from pathlib import Path

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import unperturb
from unperturb.attacks.goals import Goal, ascent, cross_entropy
from unperturb.datasets import Dataset
from unperturb.files import write_bytes
from unperturb.hardware import pick_device
from unperturb.pixels import on_grid, to_bytes
from unperturb.seeds import seeded
from unperturb.training.examples import Quick

SIZE, BATCH, EPS = 224, 4, 4 / 255
# The victim, PGD's steps (1 is FGSM), and which of the photos.
PARTS = [
    ("resnet50.tv_in1k", 10, slice(0, None, 3)),
    ("resnet18.tv_in1k", 20, slice(1, None, 3)),
    ("resnet18.a1_in1k", 10, slice(2, None, 3)),
    ("vit_tiny_patch16_224.augreg_in21k_ft_in1k", 10, slice(1, None, 3)),
    ("resnet50.tv_in1k", 1, slice(None)),
]

type Part = dict[str, Tensor]


def _framed(images: Tensor) -> Tensor:
    """Resizing washes out the JPEG blocks, which could otherwise mark an image as clean."""
    side = int(torch.randint(SIZE + 12, images.shape[-1] + 1, ()))
    mode = ("bicubic", "bilinear")[int(torch.randint(2, ()))]
    return on_grid(F.interpolate(images[..., :side, -side:], SIZE, mode=mode, antialias=True))


def make_part(photos: Dataset, name: str, steps: int) -> Part:
    """Clean photos, each one's perturbation over its ε, and how much each pixel matters."""
    device = pick_device()
    victim = Quick(unperturb.load_classifier(name, device))
    rows = []
    for start in range(0, len(photos), BATCH):
        images, labels = (
            t.to(device) for t in photos[start : start + BATCH].tensors(nn.Identity())
        )
        clean = _framed(images)
        gradient = ascent(victim, clean, Goal(labels), cross_entropy)[2]
        if steps == 1:
            direction = gradient.sign()
        else:
            attacked = unperturb.attacks.pgd(victim, clean, labels, eps=EPS, steps=steps)
            direction = (attacked - clean) / EPS
        weight = gradient.abs() / gradient.abs().mean((1, 2, 3), True)
        rows.append((to_bytes(clean), (127 * direction).round().to(torch.int8), weight.half()))
    columns = (torch.cat(column).cpu().contiguous() for column in zip(*rows, strict=True))
    return dict(zip(("clean", "direction", "weight"), columns, strict=True))


def load_parts(source: Path, work: Path) -> list[Part]:
    parts = []
    for name, steps, which in PARTS:
        if not (path := work / f"{name}-{steps}.safetensors").exists():
            photos = unperturb.load_dataset(source)[which]
            with seeded(0, name, steps):
                write_bytes(path, safetensors.torch.save(make_part(photos, name, steps)))
            print("Wrote", path, flush=True)
        parts.append(safetensors.torch.load_file(path))
    return parts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="labelled ImageNet photos, 256 pixels a side")
    parser.add_argument("--work", type=Path, default=Path("runs/photos"))
    arguments = parser.parse_args()
    load_parts(arguments.photos, arguments.work)
