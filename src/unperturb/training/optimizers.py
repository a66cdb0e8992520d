"""Muon (Jordan et al., 2024) for a small network's inner convolutions, and AdamW for the rest."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from unperturb.hardware import has_bfloat16

# Narrower convolutions meet the pixels, and their few directions shouldn't all count alike.
NARROWEST = 24


class Muon(torch.optim.Optimizer):
    """Momentum, made orthogonal. PyTorch's own takes no convolutions, and only bfloat16."""

    def __init__(self, weights: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay, "momentum": 0.9})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for weight in group["params"]:
            if weight.grad is None:
                continue
            mean = self.state[weight].setdefault("mean", torch.zeros_like(weight))
            mean.lerp_(weight.grad, 1 - group["momentum"])
            update = _orthogonal(weight.grad.lerp(mean, group["momentum"]).flatten(1))
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.sub_(update.reshape(weight.shape), alpha=group["lr"])


def _orthogonal(matrix: Tensor) -> Tensor:
    """Five Newton–Schulz steps bring every singular value near one."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    x: Tensor = matrix / (matrix.norm() + 1e-12)
    x = x.bfloat16() if has_bfloat16(x.device) else x
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def optimizers_for(
    network: nn.Module, adam_rate: float, muon_rate: float = 0, decay: float = 0
) -> list[torch.optim.Optimizer]:
    """Without a `muon_rate`, AdamW takes every weight."""
    learnt = [p for p in network.parameters() if p.requires_grad]
    inner = {p: None for p in learnt if muon_rate and p.ndim == 4 and min(p.shape[:2]) >= NARROWEST}
    rest = [p for p in learnt if p not in inner]
    adam = torch.optim.AdamW(rest, adam_rate, betas=(0.9, 0.99), fused=True)
    return [adam, Muon(inner, muon_rate, decay)] if inner else [adam]
