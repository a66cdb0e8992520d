"""Random noise of the full strength: what an attacker who knows nothing can do."""

import torch
from torch import Tensor, nn

from unperturb.attacks.contract import attack
from unperturb.attacks.norms import check_eps, steepest


@attack
def noise(
    model: nn.Module, images: Tensor, labels: Tensor, *, eps: float, norm: str = "linf"
) -> Tensor:
    """One random step of length `eps`. It doesn't look at the model."""
    check_eps(eps, norm)
    return images.add_(steepest(torch.randn_like(images), norm), alpha=eps).clamp_(0, 1)
