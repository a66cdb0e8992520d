"""Models whose answers are known in closed form, and made-up photos."""

import shutil
from contextlib import contextmanager

import pytest
import torch
import torch.nn.functional as F
from playwright.sync_api import sync_playwright
from torch import nn

from unperturb.pixels import on_grid

CLASS_NAMES = ["cat", "<img src=x onerror=alert(1)>", "sea lion", "$x^$ & =1+1"]


def photos(count, side=32, channels=3, seed=0):
    """Smooth random images on the 8-bit grid."""
    coarse = torch.rand(count, channels, 5, 5, generator=torch.Generator().manual_seed(seed))
    return on_grid(0.2 + 0.6 * F.interpolate(coarse, side, mode="bilinear"))


class Linear(nn.Module):
    """Its images lie well inside [0, 1], so the least distance to another class is exact."""

    def __init__(self, classes, offset=0.0, count=40):
        super().__init__()
        self.layer = nn.Linear(3 * 8 * 8, classes)
        self.offset = offset
        self.images = on_grid(0.35 + 0.3 * torch.rand(count, 3, 8, 8))
        self.labels = self(self.images).argmax(1)

    def forward(self, images):
        return 10 * F.linear(images.flatten(1) - 0.5, self.layer.weight) + self.offset

    @torch.no_grad()
    def least_distance(self, norm):
        logits, weight = self(self.images), 10 * self.layer.weight
        gaps = logits.gather(1, self.labels[:, None]) - logits
        slopes = (weight[self.labels][:, None] - weight).norm(p=1 if norm == "linf" else 2, dim=2)
        return (gaps / slopes).nan_to_num(torch.inf).amin(1)


class Counting(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model, self.seen = model, []

    def forward(self, images):
        self.seen.append(len(images))
        return self.model(images)


def accuracy(model, images, labels):
    with torch.no_grad():
        return float((model(images).argmax(1) == labels).float().mean())


@contextmanager
def browser_page(**options):
    """A page in Chromium, and its dialogs, script errors and requests."""
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    events = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(**options)
        for event in "dialog", "pageerror", "request":
            page.on(event, lambda thing: events.append(getattr(thing, "url", thing)))
        yield page, events
