"""Train the learnt start of `dip-fast`: python recipes/dip_fast.py TRAINING_PHOTOS

The autoencoder learns to map crops of attacked photos to clean ones. It minimises the pixel error
and the part of that error which lies along the attack, so a step needs no classifier pass. A
stopped run resumes from the work folder.
"""

import argparse
from pathlib import Path

import safetensors.torch
import torch
import torch.nn.functional as F
from harm import harm_losses
from torch import Tensor, nn

import unperturb
from unperturb.attacks.goals import Goal, ascent, cross_entropy
from unperturb.classifiers import Classifier
from unperturb.datasets import Dataset
from unperturb.defenses.dip.autoencoder import CODE, Autoencoder, to_blocks
from unperturb.files import write_bytes, writing
from unperturb.hardware import pick_device
from unperturb.modules import device_of
from unperturb.pixels import on_grid, to_bytes
from unperturb.seeds import seeded
from unperturb.training.examples import Quick

TEACHER = "timm/resnet50.tv_in1k"
SECOND_VICTIM = "timm/resnet18.a1_in1k"
SIZE, CROP, BATCH = 224, 96, 8
GREY_LEVELS = (0, 0, 1, 2, 2, 2, 3, 4, 4, 6)
STEPS, LEARNING_RATE = 7000, 1e-3
# Only part of a perturbation can be told from texture, so that part is taken out more than once.
OVERSHOOT = 1.1

type Bank = dict[str, Tensor]


def make_bank(photos: Dataset, teacher: Classifier) -> Bank:
    """Clean photos, the teacher's gradient on each, and three attack directions for each."""
    device = device_of(teacher)
    first, second = Quick(teacher), Quick(unperturb.load_classifier(SECOND_VICTIM, device))
    parts: dict[str, list[Tensor]] = {"clean": [], "gradient": [], "directions": []}
    for start in range(0, len(photos), BATCH):
        images, labels = photos[start : start + BATCH].tensors(nn.Identity())
        # Resizing also washes out the JPEG blocks, which could otherwise mark an image as clean.
        mode = ("bicubic", "bilinear")[start // BATCH % 2]
        clean = on_grid(F.interpolate(images.to(device), SIZE, mode=mode, antialias=True))
        labels = labels.to(device)
        gradient, other = (
            ascent(m, clean, Goal(labels), cross_entropy)[2] for m in (first, second)
        )
        eps = 3 / 255
        iterated = unperturb.attacks.pgd(first, clean, labels, eps=eps, steps=3, step_size=eps / 2)
        directions = torch.stack([gradient.sign(), (iterated - clean) / eps, other.sign()], 1)
        parts["clean"].append(to_bytes(clean).cpu())
        parts["gradient"].append((gradient / gradient.abs().mean((1, 2, 3), True)).half().cpu())
        parts["directions"].append((directions * 127).round().to(torch.int8).cpu())
    return {name: torch.cat(tensors).contiguous() for name, tensors in parts.items()}


def sample(bank: Bank) -> tuple[Tensor, Tensor, Tensor]:
    """Crops: clean, attacked on the 8-bit grid, and the direction in which errors do most harm."""
    crops = []
    for i in torch.randint(len(bank["clean"]), (BATCH,)).tolist():
        top, left = torch.randint(SIZE - CROP + 1, (2,)).tolist()
        window = ..., slice(top, top + CROP), slice(left, left + CROP)
        kind = (0, 0, 0, 1, 1, 2)[int(torch.randint(6, ()))]
        levels = GREY_LEVELS[int(torch.randint(len(GREY_LEVELS), ()))]
        clean = bank["clean"][i][window] / 255
        direction = bank["directions"][i, kind][window] / 127
        attacked = on_grid(clean + levels / 255 * direction)
        harm = bank["gradient"][i][window].float().abs() * direction
        crops.append(torch.stack([clean, attacked, harm]))
    clean, attacked, harm = torch.stack(crops, 1)
    return clean, attacked, harm


def start_from_principal_components(network: Autoencoder, bank: Bank) -> None:
    blocks = to_blocks(bank["clean"][::10] / 255).permute(0, 2, 3, 1).flatten(0, 2) - 0.5
    basis = torch.linalg.eigh(blocks.T @ blocks).eigenvectors[:, -CODE:]
    encoder, decoder = network.encoder, network.decoder
    with torch.no_grad():
        for layer in encoder.linear, decoder.linear, encoder.correction, decoder.body[-1]:
            for parameter in layer.parameters():
                parameter.zero_()
        encoder.linear.weight[..., 0, 0] = basis.T
        decoder.linear.weight[..., 0, 0] = basis
    encoder.linear.requires_grad_(False)
    decoder.linear.requires_grad_(False)


def losses(network: Autoencoder, bank: Bank, overshoot: float) -> dict[str, Tensor]:
    clean, attacked, harm = (t.to(device_of(network)) for t in sample(bank))
    output, strength = network(attacked)
    matters = harm.abs().mean((1, 2, 3))
    return harm_losses(output - clean, attacked - clean, harm, matters, 255 * strength, overshoot)


def train(bank: Bank, device: torch.device, checkpoint: Path) -> Autoencoder:
    with seeded(0):
        network = Autoencoder()
    start_from_principal_components(network, bank)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.99), fused=True)
    done = 0
    if checkpoint.exists():
        done, weights, moments = torch.load(checkpoint)
        network.load_state_dict(weights)
        optimizer.load_state_dict(moments)
    means: dict[str, float] = {}
    for step in range(done + 1, STEPS + 1):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(step / 100, 1, 3 * (1 - step / STEPS))
        with seeded(0, step):
            terms = losses(network, bank, OVERSHOOT * min(1, 2 * step / STEPS))
        optimizer.zero_grad()
        torch.stack(list(terms.values())).sum().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        means = {name: means.get(name, 0) + term.item() / 250 for name, term in terms.items()}
        if step % 250 == 0:
            print(step, *(f"{name} {mean:.3f}" for name, mean in means.items()), flush=True)
            means = {}
            with writing(checkpoint) as file:
                torch.save((step, network.state_dict(), optimizer.state_dict()), file)
    return network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="labelled ImageNet photos, all of one size")
    parser.add_argument("--work", type=Path, default=Path("runs/dip-fast"))
    arguments = parser.parse_args()
    teacher = unperturb.load_classifier(TEACHER, pick_device())
    stored = arguments.work / "bank.safetensors"
    if not stored.exists():
        with seeded(0):
            bank = make_bank(unperturb.load_dataset(arguments.photos, teacher), teacher)
        write_bytes(stored, safetensors.torch.save(bank))
    bank = safetensors.torch.load_file(stored)
    network = train(bank, device_of(teacher), arguments.work / "checkpoint.pt")
    weights = {name: value.cpu().contiguous() for name, value in network.state_dict().items()}
    write_bytes(arguments.work / "dip-fast.safetensors", safetensors.torch.save(weights))
    print("Wrote", arguments.work / "dip-fast.safetensors")


if __name__ == "__main__":
    main()
