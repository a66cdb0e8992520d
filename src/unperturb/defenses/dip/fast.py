"""`dip-fast`: a small decoder fitted to each image from a learnt start, and stopped for each image.

The stop is the discrepancy principle: an output that is closer to the input than the perturbation
is large must contain some of it. So clean images are fitted on, and attacked ones stop early.
"""

import copy
from importlib import resources

import safetensors.torch
import torch
from torch import Tensor, nn

from unperturb.defenses.dip import trace
from unperturb.defenses.dip.autoencoder import Autoencoder, from_blocks, to_blocks
from unperturb.defenses.gradients import with_gradient
from unperturb.defenses.tv import smoothed
from unperturb.modules import beside
from unperturb.pixels import decibels, is_flat, with_channels
from unperturb.specs import within
from unperturb.workers import across_cores, checkpoint

WEIGHTS = resources.files("unperturb") / "weights" / "dip-fast.safetensors"
WEIGHT_RATE, CODE_RATE = 3e-4, 2e-3
SMOOTHING, MOST_SMOOTHING = 2.0, 0.03


class DipFast(nn.Module):
    """Stops when the error falls to `tolerance` times the estimated perturbation.

    `shift` is for `defend`, which moves the classifier's view by that many pixels.
    """

    def __init__(self, *, tolerance: float = 8.0, max_steps: int = 10, shift: int = 2) -> None:
        super().__init__()
        within("tolerance", tolerance, 0)
        within("max_steps", max_steps, 1)
        within("shift", shift, 0, 16)
        self.tolerance, self.max_steps = tolerance, max_steps
        self.shifts, self.sure = ((shift, shift),), 1.0
        with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
            self.start = Autoencoder().requires_grad_(False)
            self.start.load_state_dict(safetensors.torch.load(WEIGHTS.read_bytes()))
            self.start.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        colour = with_channels(images, 3)
        beside(self.start, images)
        return with_channels(with_gradient(self._fit_all, colour, self._unfitted), images.shape[1])

    def _unfitted(self, images: Tensor) -> Tensor:
        """The method without its fit, which has a true gradient."""
        outputs, estimates = self.start(images)
        return torch.cat(
            list(
                map(_smoothed, outputs.split(1), map(_discounted, estimates.tolist()), strict=True)
            )
        )

    def _fit_all(self, images: Tensor) -> Tensor:
        return torch.cat(list(across_cores(self._fit, images.split(1), images.device)))

    def _fit(self, image: Tensor) -> Tensor:
        if is_flat(image):
            return image
        target = to_blocks(image.clone())
        code, estimate = self.start.encoder(image)
        strength = _discounted(float(estimate))
        enough = float(decibels(torch.tensor(self.tolerance * strength) ** 2))
        decoder = copy.deepcopy(self.start.decoder).requires_grad_()
        optimizer = torch.optim.Adam(
            [{"params": decoder.parameters()}, {"params": code.requires_grad_(), "lr": CODE_RATE}],
            WEIGHT_RATE,
            betas=(0.5, 0.9),
            fused=True,
        )
        record = trace.begin(image[0], enough=enough)
        for step in range(1, self.max_steps + 1):
            checkpoint()
            blocks = decoder(code)
            error = (blocks - target).square().mean()
            psnr = float(decibels(error.detach()))
            if record:
                record.step(from_blocks(blocks.detach(), image)[0].clamp(0, 1), psnr)
            if psnr >= enough or step == self.max_steps:
                break
            optimizer.zero_grad()
            (error * target.numel()).backward()
            optimizer.step()
        output = _smoothed(from_blocks(blocks.detach(), image), strength)
        if record:
            record.stop("stop", step, output[0])
        return output


def _discounted(estimate: float) -> float:
    """The estimate, faded out below two grey levels, where a clean photo's grain can cause it."""
    return max(0.0, min(estimate, 2 * (estimate - 0.8 / 255)))


def _smoothed(image: Tensor, strength: float) -> Tensor:
    """What is left of a perturbation hides in faint texture, which a little smoothing removes."""
    return smoothed(image, min(SMOOTHING * strength, MOST_SMOOTHING), steps=10)
