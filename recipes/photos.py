"""Train the restorer for photos: python recipes/photos.py TRAINING_PHOTOS

On crops, which need no classifier, it learns to estimate a perturbation and then to overshoot it.
On whole photos it then learns from the victims' own loss. Last, its gate learns to tell attacked
from clean. A stopped run resumes.
"""

import argparse
import functools
import math
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from harm import harm_losses
from photo_attacks import PARTS, SIZE, Part, load_parts
from torch import Tensor
from torch.fx.experimental.optimization import fuse

import unperturb
from unperturb.defenses.codecs import Jpeg
from unperturb.defenses.restore.photo_networks import UNIT, Estimator, blurred, opponent
from unperturb.defenses.restore.photos import PhotoRestorer
from unperturb.hardware import pick_device
from unperturb.modules import device_of
from unperturb.pixels import on_grid
from unperturb.seeds import seeded
from unperturb.streams import quiet
from unperturb.training.examples import Quick
from unperturb.training.loop import Loop, Task
from unperturb.training.optimizers import optimizers_for
from unperturb.training.run import halve

GREY_LEVELS = (0, 0, 1, 1, 2, 2, 3, 4, 4, 4, 4, 6, 8)
# How often each of the parts is drawn for whole photos, and at which strengths.
PART_ODDS = (0, 0, 0, 1, 2, 3, 4, 4, 4, 4)
FGSM_LEVELS, PGD_LEVELS = (1, 2, 2, 2, 4, 4, 8), (2, 4, 4, 4, 4, 6)
SHIFT, TEMPERATURE = 8, 2


def pick[T](options: list[T] | tuple[T, ...]) -> T:
    return options[int(torch.randint(len(options), ()))]


def chance(probability: float) -> bool:
    return float(torch.rand(())) < probability


def crop(parts: list[Part], side: int, grain: float) -> tuple[Tensor, Tensor, Tensor]:
    """Clean, attacked on the 8-bit grid, and how much each pixel matters."""
    part = pick(parts)
    corner = torch.randint(SIZE - side + 1, (2,))
    # An attack lines up with its victim's strides, unless the photo was cropped afterwards.
    top, left = (corner // 2 * 2 if chance(0.75) else corner).tolist()
    photo = int(torch.randint(len(part["clean"]), ()))
    window = photo, slice(None), slice(top, top + side), slice(left, left + side)
    clean, direction = part["clean"][window][None] / 255, part["direction"][window][None] / 127
    if chance(0.3):
        direction = -direction
    # Sensor noise, JPEG and greyness belong to the photo, and must not look like an attack.
    if chance(grain):
        clean = on_grid(clean + 0.02 * torch.rand(()) * torch.randn_like(clean))
    if chance(0.1):
        clean = Jpeg(quality=pick((50, 75, 90)))(clean)
    if chance(0.05):
        clean, direction = on_grid(clean.mean(1, True)).expand_as(clean), direction[:, 1:2]
    if chance(0.1):  # As after a resize.
        direction = direction.lerp(blurred(direction), float(torch.rand(())))
    attacked = on_grid(clean + pick(GREY_LEVELS) / 255 * direction)
    return clean, attacked, part["weight"][window][None].float().mean(1, True)


def crops(
    parts: list[Part], count: int, side: int, device: torch.device, grain: float = 0.08
) -> list[Tensor]:
    columns = zip(*(crop(parts, side, grain) for _ in range(count)), strict=True)
    return [torch.cat(column).to(device) for column in columns]


def estimate_loss(network: Estimator, parts: list[Part]) -> Tensor:
    clean, attacked, matters = crops(parts, 16, 64, device_of(network))
    estimate, levels, _ = network(attacked)
    truth = opponent(attacked - clean) / UNIT
    size = truth.square().mean((1, 2, 3), True).sqrt()
    matters = F.interpolate(F.avg_pool2d(matters, 8), scale_factor=8).clamp(max=4)
    weight, error = (0.5 + matters) / (size**2 + 0.1), estimate - truth
    loss: Tensor = (weight * error.square()).mean()
    # Coarse luma is a small part of the error, and a large part of the harm.
    for side in 2, 4:
        coarse = F.avg_pool2d(weight, side) * F.avg_pool2d(error[:, :1], side).square()
        loss = loss + side / 2 * coarse.mean()
    return loss + 0.1 * F.smooth_l1_loss(levels, 255 * UNIT * size, beta=0.25)


def overshoot_loss(network: Estimator, parts: list[Part], count: int = 8, side: int = 96) -> Tensor:
    clean, attacked, matters = crops(parts, count, side, device_of(network))
    estimate = network(attacked)
    delta, error = attacked - clean, estimate.subtracted_from(attacked) - clean
    harm = matters * delta / (delta.square().mean((1, 2, 3), True).sqrt() + 1e-6)
    terms = harm_losses(error, delta, harm, matters.mean((1, 2, 3)), estimate.levels.flatten(), 0.7)
    return torch.stack(list(terms.values())).sum()


def victim(name: str, device: torch.device) -> Quick:
    model = unperturb.load_classifier(name, device)
    if name.startswith("resnet"):
        model.network = fuse(model.network).requires_grad_(False)
    return Quick(model)


def victims_loss(network: Estimator, parts: list[Part], source: Path) -> Callable[[], Tensor]:
    device, photos = device_of(network), unperturb.load_dataset(source)
    labels = [torch.tensor([e.label for e in photos[which].examples]) for *_, which in PARTS]
    victims = {name: victim(name, device) for name, *_ in PARTS}

    def pair(moved: bool) -> Tensor:
        """Two photos, as `purify` writes them or as one of the views shows them."""
        name, steps, _ = PARTS[n := pick(PART_ODDS)]
        chosen = torch.randint(len(labels[n]), (2,))
        levels = torch.tensor([pick(FGSM_LEVELS if steps == 1 else PGD_LEVELS) for _ in chosen])
        delta = levels.view(-1, 1, 1, 1) * (parts[n]["direction"][chosen] / 127)
        attacked = on_grid((parts[n]["clean"][chosen] + delta) / 255).to(device)
        restored = network(attacked).restore(attacked)
        if moved:
            top, left = torch.randint(2 * SHIFT + 1, (2,)).tolist()
            restored = F.pad(restored, (SHIFT,) * 4, "replicate")[..., top:, left:][
                ..., :SIZE, :SIZE
            ]
        return F.cross_entropy(victims[name](restored) / TEMPERATURE, labels[n][chosen].to(device))

    return lambda: (pair(False) + pair(True)) / 2 + 0.25 * overshoot_loss(network, parts, 6, 64)


def gate_loss(restorer: PhotoRestorer, parts: list[Part]) -> Tensor:
    clean, attacked, matters = crops(parts, 10, 96, device_of(restorer), grain=0.02)
    delta = attacked - clean
    delta[0] *= matters[0].clamp(max=3)  # An L2 attack is strong only where it matters.
    # The training photos are JPEGs. A photo that was shrunk has finer colour, and is no attack.
    for i in range(1, len(clean), 2):
        larger = crop(parts, pick((128, 160, 192, SIZE)), grain=0)[0]
        clean[i] = on_grid(F.interpolate(larger, 96, mode="bicubic", antialias=chance(0.5)))[0]
    delta[-3:] = 0
    attacked = on_grid(clean + delta)
    with torch.no_grad():
        features = restorer.estimator(attacked).features
    truth = (attacked != clean).flatten(1).any(1).float()
    return F.binary_cross_entropy_with_logits(restorer.gate(features).flatten(), truth)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="labelled ImageNet photos, 256 pixels a side")
    parser.add_argument("--work", type=Path, default=Path("runs/photos"))
    arguments = parser.parse_args()
    parts = load_parts(arguments.photos, arguments.work)
    with seeded(0):
        restorer = PhotoRestorer().to(pick_device())
    estimator = restorer.estimator

    def fit(name: str, loss: Callable[[], Tensor], steps: int, adam: float, muon: float) -> None:
        network = restorer.gate if name == "gate" else estimator
        loop = Loop(arguments.work / name, 0, steps, math.inf, quiet)
        loop.fit(Task(network, optimizers_for(network, adam, muon, 0.05), lambda *_: loss(), dict))
        print(name, *(f"{point['loss']:.3f}" for point in loop.curve), flush=True)

    fit("estimator", functools.partial(estimate_loss, estimator, parts), 5000, 2e-3, 0.01)
    fit("overshoot", functools.partial(overshoot_loss, estimator, parts), 1200, 1e-3, 0.007)
    fit("victims", victims_loss(estimator, parts, arguments.photos), 2000, 2e-4, 0.004)
    fit("gate", functools.partial(gate_loss, restorer, parts), 1200, 3e-3, 0.02)
    halve(restorer)
    restorer.save_pretrained(arguments.work / "restorer")


if __name__ == "__main__":
    main()
