"""Our attacks beside foolbox's, ART's and AutoAttack's: the same model, images and budget.

The model is a small network trained here on MNIST, since ResNet-50's accuracy is zero under any
of them. DeepFool also runs on ResNet-50, where ART's takes too long to include.
Run it on an idle machine.
"""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from common import cached, machine, parser, reporting_photos, table, timed
from peers import Run, in_art, in_autoattack, in_foolbox
from torch import Tensor, nn

import unperturb
from unperturb import attacks
from unperturb.seeds import seeded

EPS = {"linf": 0.1, "l2": 1.5}
STEPS, APGD_STEPS, QUERIES = 40, 50, 500


@dataclass(frozen=True)
class Contest:
    name: str
    images: int
    norm: str
    bounded: bool
    ours: Run
    peers: dict[str, Run]


def bounded_contests(norm: str) -> list[Contest]:
    eps, linf = EPS[norm], norm == "linf"
    ours = {"eps": eps, "norm": norm}
    art = {"eps": eps, "norm": "inf" if linf else 2}
    auto = {"eps": eps, "norm": norm.capitalize()}
    step = eps / 10
    prefix = "Linf" if linf else "L2"

    def contest(
        name: str, count: int, attack: Any, settings: dict[str, Any], **peers: Run
    ) -> Contest:
        return Contest(
            name, count, norm, True, functools.partial(attack, **ours, **settings), peers
        )

    walk = {"steps": STEPS, "step_size": step, "early_stop": True}
    theirs = {"steps": STEPS, "abs_stepsize": step}
    arts = art | {"max_iter": STEPS, "eps_step": step}
    return [
        contest(
            "fgsm", 1000, attacks.fgsm, {},
            foolbox=in_foolbox(f"{prefix}FastGradientAttack", eps),
            ART=in_art("FastGradientMethod", **art),
        ),
        contest(
            "bim", 300, attacks.bim, walk,
            foolbox=in_foolbox(f"{prefix}BasicIterativeAttack", eps, **theirs),
            ART=in_art("ProjectedGradientDescent", **arts),
        ),
        contest(
            "pgd", 300, attacks.pgd, walk,
            foolbox=in_foolbox(f"{prefix}PGD", eps, **theirs),
            ART=in_art("ProjectedGradientDescent", num_random_init=1, **arts),
        ),
        contest(
            "apgd", 300, attacks.apgd, {"steps": APGD_STEPS},
            AutoAttack=in_autoattack("ce", n_iter=APGD_STEPS, **auto),
            ART=in_art(
                "AutoProjectedGradientDescent", max_iter=APGD_STEPS, eps_step=2 * eps,
                nb_random_init=1, loss_type="cross_entropy", **art,
            ),
        ),
        contest(
            "apgd:loss=dlr", 100, attacks.apgd, {"steps": APGD_STEPS, "loss": "dlr"},
            AutoAttack=in_autoattack("dlr", n_iter=APGD_STEPS, **auto),
        ),
        contest(
            "square", 400, attacks.square, {"queries": QUERIES},
            AutoAttack=in_autoattack("square", n_queries=QUERIES, **auto),
            **{"ART": in_art("SquareAttack", max_iter=QUERIES, **art)} if linf else {},
        ),
    ]  # fmt: skip


def deepfool(name: str, count: int, norm: str = "l2", art: bool = False) -> Contest:
    peers = {"foolbox": in_foolbox(f"{'L2' if norm == 'l2' else 'Linf'}DeepFoolAttack", steps=50)}
    if art:
        peers["ART"] = in_art("DeepFool", max_iter=50, epsilon=0.02, nb_grads=10)
    return Contest(name, count, norm, False, functools.partial(attacks.deepfool, norm=norm), peers)


def carlini_wagner() -> Contest:
    ours = functools.partial(attacks.carlini_wagner, searches=5, steps=1000)
    peers = {
        "foolbox": in_foolbox(
            "L2CarliniWagnerAttack",
            binary_search_steps=5,
            steps=1000,
            stepsize=0.05,
            initial_const=0.1,
        ),
        "ART": in_art("CarliniL2Method", binary_search_steps=5, max_iter=10, initial_const=0.1),
    }
    return Contest("carlini_wagner", 50, "l2", False, ours, peers)


def digits_model(data: Path) -> nn.Module:
    with seeded(0):
        model = nn.Sequential(
            nn.Conv2d(1, 16, 5, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU(), nn.Flatten(),
            nn.Linear(800, 64), nn.ReLU(), nn.Linear(64, 10),
        )  # fmt: skip
        images, labels = unperturb.load_dataset(data / "mnist-train.npz", limit=10_000).tensors(
            model
        )
        optimizer = torch.optim.Adam(model.parameters(), 0.003)
        for batch in torch.randint(len(images), (600, 64)):
            optimizer.zero_grad()
            F.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
    return model.eval().requires_grad_(False)


def measure(contest: Contest, run: Run, model: nn.Module, images: Tensor, labels: Tensor) -> Any:
    with seeded(0):
        repeats = 7 if contest.name == "fgsm" else 1
        timings = [timed(lambda: run(model, images, labels)) for _ in range(repeats)]
    attacked, seconds = min(timings, key=lambda timing: timing[1])
    verdict = attacks.verify(model, images, attacked.detach(), labels, norm=contest.norm)
    right = model(images).argmax(1) == labels
    if contest.bounded:
        return f"{100 * (right & ~verdict.success).float().mean():.1f}%", seconds
    return f"{verdict.distance[right].median():.4g}", seconds


def hold(contest: Contest, model: nn.Module, images: Tensor, labels: Tensor) -> dict[str, Any]:
    runs = {"ours": contest.ours} | contest.peers
    return {who: measure(contest, run, model, images, labels) for who, run in runs.items()}


def main() -> None:
    options = parser(__doc__, "attacks")
    options.add_argument("--photos", type=int, default=4, help="for DeepFool on ResNet-50")
    arguments = options.parse_args()
    small = digits_model(arguments.data)
    digits = unperturb.load_dataset(arguments.data / "mnist-test.npz", skip=5000, limit=1000)
    resnet = unperturb.load_classifier()
    print(machine(torch.device("cpu")))
    on_digits = [
        *bounded_contests("linf"),
        *bounded_contests("l2"),
        deepfool("deepfool", 200, art=True),
    ]
    on_digits += [deepfool("deepfool", 200, "linf"), carlini_wagner()]
    tasks = [(c, small, *digits[: c.images].tensors(small)) for c in on_digits]
    photos = reporting_photos(arguments.data, resnet, arguments.photos)
    tasks.append((deepfool("deepfool on ResNet-50", arguments.photos), resnet, *photos))
    rows = []
    for contest, model, images, labels in tasks:
        # A contest is kept whole, so that its times always come from one run.
        results = cached(
            arguments.work
            / f"{contest.name}-{contest.norm}-{contest.images}.json".replace(":", "-"),
            functools.partial(hold, contest, model, images, labels),
        )
        cells = [
            "{}, {:.3g} s".format(*results[who]) if who in results else ""
            for who in ("ours", "foolbox", "ART", "AutoAttack")
        ]
        # A minimum-norm attack that ends over 10% further out hasn't reached the same strength.
        level = [
            who
            for who in contest.peers
            if contest.bounded or float(results[who][0]) <= 1.1 * float(results["ours"][0])
        ]
        speed = min(results[who][1] for who in level or contest.peers) / results["ours"][1]
        rows.append([f"`{contest.name}`", contest.norm, contest.images, *cells, f"{speed:.1f}×"])
    heading = ["Attack", "Norm", "Images", "Ours", "foolbox", "ART", "AutoAttack", "Speed"]
    table("Robust accuracy or median distance, and time", heading, rows)


if __name__ == "__main__":
    main()
