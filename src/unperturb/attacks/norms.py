"""The geometry of the two threat norms, for each image of a batch."""

import math

import torch
from torch import Tensor

from unperturb.errors import UnperturbError, unknown

NORMS = ("linf", "l2")
TINY = 1e-30


def check_norm(norm: str) -> None:
    if norm not in NORMS:
        raise unknown("norm", norm, NORMS)


def check_eps(eps: float, norm: str) -> None:
    check_norm(norm)
    if isinstance(eps, str) or not 0 <= eps < math.inf:
        raise UnperturbError(f"eps must be a finite number, zero or more, not {eps!r}.")
    if norm == "linf" and eps > 1:
        raise UnperturbError(
            f"An L∞ eps of {eps:g} is more than the whole range: pixels run from 0 to 1. "
            f"Did you mean {eps:g}/255?"
        )


def each(values: Tensor) -> Tensor:
    """One value an image, shaped to multiply a batch."""
    return values.view(-1, 1, 1, 1)


def length(delta: Tensor, norm: str) -> Tensor:
    rows = delta.flatten(-3)
    return rows.abs().amax(-1) if norm == "linf" else rows.norm(dim=-1)


def steepest(gradient: Tensor, norm: str) -> Tensor:
    """The step of length 1 that gains the most along `gradient`."""
    if norm == "linf":
        return gradient.sign()
    scaled = gradient / each(length(gradient, "linf").clamp(min=TINY))  # Squares could underflow.
    return scaled / each(length(scaled, "l2").clamp(min=TINY))


def unblocked(gradient: Tensor, at: Tensor) -> Tensor:
    """The gradient without its parts that push a pixel out of [0, 1]."""
    return gradient.masked_fill((at <= 0) & (gradient < 0) | (at >= 1) & (gradient > 0), 0)


def usable(gradient: Tensor, at: Tensor, norm: str) -> Tensor:
    """A finite gradient to step along. In L2, blocked pixels would use up the step's length."""
    return (gradient if norm == "linf" else unblocked(gradient, at)).nan_to_num_()


def project(attacked: Tensor, images: Tensor, eps: float, norm: str) -> Tensor:
    """Bring `attacked` within `eps` of `images`, and into [0, 1]."""
    if norm == "linf":
        return attacked.clamp(images - eps, images + eps).clamp_(0, 1)
    delta = attacked.clamp(0, 1) - images
    shrink = (eps / length(delta, norm).clamp(min=TINY)).clamp(max=1)
    return (images + each(shrink) * delta).clamp_(0, 1)


def random_point(images: Tensor, eps: float, norm: str) -> Tensor:
    """A random start inside the ball."""
    if norm == "linf":
        return (images + torch.empty_like(images).uniform_(-eps, eps)).clamp_(0, 1)
    return (images + eps * steepest(torch.randn_like(images), norm)).clamp_(0, 1)
