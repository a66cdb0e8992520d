"""Other libraries' attacks behind our signature, with the budgets that `attacks.py` gives ours."""

import logging
import warnings
from collections.abc import Callable
from typing import Any

import foolbox
import torch
from art.attacks import evasion
from art.estimators.classification import PyTorchClassifier
from pyautoattack.autopgd_base import APGDAttack, APGDAttack_targeted
from pyautoattack.square import SquareAttack
from torch import Tensor, nn

type Run = Callable[[nn.Module, Tensor, Tensor], Tensor]

logging.getLogger("art").setLevel(logging.ERROR)
warnings.filterwarnings("ignore", module="art|foolbox")


def in_foolbox(name: str, eps: float | None = None, **settings: Any) -> Run:
    def run(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        attack = getattr(foolbox.attacks, name)(**settings)
        wrapped = foolbox.PyTorchModel(model, (0, 1), images.device)
        attacked: Tensor = attack(wrapped, images, labels, epsilons=eps)[1]
        return attacked

    return run


def in_art(name: str, **settings: Any) -> Run:
    def run(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        classes = model(images[:1]).shape[1]
        classifier = PyTorchClassifier(
            model, nn.CrossEntropyLoss(), tuple(images.shape[1:]), classes, clip_values=(0, 1)
        )
        silent = {} if name == "FastGradientMethod" else {"verbose": False}
        attack = getattr(evasion, name)(classifier, batch_size=len(images), **silent, **settings)
        one_hot = torch.eye(classes)[labels.cpu()].numpy()
        return torch.from_numpy(attack.generate(images.cpu().numpy(), one_hot)).to(images)

    return run


def in_autoattack(name: str, **settings: Any) -> Run:
    kind = {"ce": APGDAttack, "dlr": APGDAttack_targeted, "square": SquareAttack}[name]

    def run(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        attacked: Tensor = kind(model, seed=0, device=images.device, **settings).perturb(
            images, labels
        )
        return attacked

    return run
