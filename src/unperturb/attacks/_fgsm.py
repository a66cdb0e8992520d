"""The fast gradient sign method (Goodfellow, Shlens and Szegedy, 2015)."""

from torch import Tensor, nn

from unperturb.attacks.contract import attack
from unperturb.attacks.goals import Goal, ascent, cross_entropy
from unperturb.attacks.norms import check_eps, steepest


@attack
def fgsm(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    *,
    eps: float,
    norm: str = "linf",
    targeted: bool = False,
) -> Tensor:
    """One step of length `eps` up the cross-entropy's gradient."""
    check_eps(eps, norm)
    *_, gradient = ascent(model, images, Goal(labels, targeted), cross_entropy)
    return images.add_(steepest(gradient.nan_to_num_(), norm), alpha=eps).clamp_(0, 1)
