"""One piece of an evaluation: one run's attack on one batch, judged."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from torch import Tensor, nn

from unperturb.attacks import BPDA, EOT
from unperturb.attacks.contract import check_examples
from unperturb.attacks.goals import Goal
from unperturb.attacks.grid import snap_smallest, snap_within
from unperturb.attacks.norms import length, project
from unperturb.defenses import Defended
from unperturb.errors import UnperturbError
from unperturb.evaluation.outcomes import PER_IMAGE, Batch, Outcome, judge, pictures
from unperturb.evaluation.plan import Run
from unperturb.evaluation.routes import routes
from unperturb.modules import predict
from unperturb.pixels import on_grid
from unperturb.workers import checkpoint


@dataclass
class Subject:
    """A defense under test."""

    label: str
    defended: Defended
    random: bool = False
    routes: list[str] = field(default_factory=list)


class _Watched(nn.Module):
    """Lets the time limit end an attack, a user's own too."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.draws = model, getattr(model, "draws", 1)
        self.training = False

    def forward(self, images: Tensor) -> Tensor:
        checkpoint()
        logits: Tensor = self.model(images)
        return logits


@dataclass(frozen=True)
class Trials:
    model: nn.Module
    surrogate: nn.Module | None
    norm: str
    grid: bool
    draws: int
    eot: int

    def judge(self, subject: Subject, batch: Batch, attacked: Tensor, bare: Tensor) -> Outcome:
        return judge(subject.defended, self.draws if subject.random else 1, batch, attacked, bare)

    def examples(
        self, run: Run, victim: nn.Module, batch: Batch, early_stop: bool
    ) -> tuple[Tensor, Outcome]:
        """The run's examples, re-checked, with their distances and any rule that they broke."""
        images, eps, norm = batch.images, run.eps, run.attacker.norm(self.norm)
        attacked = run.attacker(
            _Watched(victim), images, batch.labels, eps=eps, norm=norm, early_stop=early_stop
        )
        notes: Outcome = {}
        try:
            check_examples(attacked, images, eps, norm)
        except UnperturbError as error:
            if getattr(attacked, "shape", None) != images.shape:
                raise
            notes["problem"] = str(error)
            attacked = project(attacked.detach().nan_to_num(), images, eps or 1e9, norm)
        attacked = attacked.detach().clamp(0, 1)
        if self.grid and eps is None:
            attacked = snap_smallest(victim, attacked, images, Goal(batch.labels))
        elif self.grid and eps is not None:
            attacked = snap_within(attacked, images, eps, norm)
        return attacked, notes | {"distance": length(attacked - images, norm).tolist()}

    def transfer(
        self, run: Run, subjects: Sequence[Subject], batch: Batch, shown: int | None
    ) -> list[Outcome]:
        """Examples made once, without the defenses, and put to each of them."""
        victim = self.surrogate if run.victim == "surrogate" else self.model
        assert victim is not None
        # An example that only just fools its victim would flatter every defense.
        attacked, notes = self.examples(run, victim, batch, early_stop=False)
        bare = predict(self.model, attacked)
        if run.eps is None:
            held = (bare if victim is self.model else predict(victim, attacked)).argmax(
                1
            ) == batch.labels
            notes["distance"] = [
                None if h else d for h, d in zip(held, notes["distance"], strict=True)
            ]
        outcomes = [self.judge(subject, batch, attacked, bare) | notes for subject in subjects]
        if shown is not None:
            for subject, outcome in zip(subjects, outcomes, strict=True):
                outcome["pictures"] = pictures(
                    subject.defended, batch.images[shown], attacked[shown]
                )
                outcome["pictures_predicted"] = outcome["predicted"][shown]
        return outcomes

    def direct(
        self, run: Run, subject: Subject, batch: Batch, before: Outcome, shown: int | None
    ) -> Outcome:
        """Attack the defense by each route in turn. An image keeps its worst result so far."""
        outcome: Outcome = {name: list(before[name]) for name in PER_IMAGE}
        for route, victim in self._victims(run, subject).items():
            standing = [i for i, share in enumerate(outcome["correct"]) if share > 0]
            if not standing:
                break
            part = Batch(batch.images[standing], batch.labels[standing])
            # One lucky draw, or a success that rounding may undo, is no reason to stop.
            early_stop = not subject.random and not (self.grid and self.norm == "l2")
            attacked, notes = self.examples(run, victim, part, early_stop)
            found = self.judge(subject, part, attacked, predict(self.model, attacked)) | notes
            found["route"] = [route] * len(standing)
            for j, i in enumerate(standing):
                untried = outcome["route"][i] is None
                if untried or found["correct"][j] < outcome["correct"][i]:
                    for name in PER_IMAGE:
                        outcome[name][i] = found[name][j]
                    if i == shown:
                        outcome["pictures"] = pictures(
                            subject.defended, part.images[j], attacked[j]
                        )
                        outcome["pictures_predicted"] = found["predicted"][j]
            outcome |= {"problem": notes["problem"]} if "problem" in notes else {}
        if run.eps is None:
            pairs = zip(outcome["correct"], outcome["distance"], strict=True)
            outcome["distance"] = [None if share > 0.5 else distance for share, distance in pairs]
        return outcome

    def _victims(self, run: Run, subject: Subject) -> dict[str, nn.Module]:
        victims: dict[str, nn.Module] = {"queries": subject.defended}
        if run.attacker.method.gradients:
            every = routes(subject.defended)
            victims = {name: every[name] for name in subject.routes}
        if self.grid and self.norm == "linf" and run.eps is not None:
            victims = {name: nn.Sequential(BPDA(on_grid), model) for name, model in victims.items()}
        if subject.random and run.threat == "adaptive":
            victims = {name: EOT(model, self.eot) for name, model in victims.items()}
        return victims
