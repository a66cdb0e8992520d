"""FGSM at "paper ε": ε/255 is added after ImageNet normalisation, and not rounded."""

import torch
import torch.nn.functional as F
from torch import Tensor

from unperturb.attacks.goals import input_gradient
from unperturb.classifiers import Classifier


def paper_examples(model: Classifier, images: Tensor, labels: Tensor) -> dict[int, Tensor]:
    """The images at each of the paper's strengths, and clean at 0."""
    signs = []
    for batch, truth in zip(images.split(8), labels.split(8), strict=True):
        batch = batch.clone().requires_grad_()
        loss = F.cross_entropy(model(batch), truth, reduction="sum")
        signs.append(input_gradient(loss, batch).sign())
    sign = torch.cat(signs)
    return {eps: (images + sign * eps / 255 * model.std).clamp(0, 1) for eps in (0, 2, 8, 16)}
