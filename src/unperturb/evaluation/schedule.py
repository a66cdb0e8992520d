"""Working through an evaluation's pieces, with the time shared fairly among its attacks."""

import functools
import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field

from unperturb import cluster
from unperturb.attacks.goals import Goal
from unperturb.datasets import Dataset
from unperturb.evaluation.journal import Journal
from unperturb.evaluation.outcomes import Batch, Outcome, is_random
from unperturb.evaluation.plan import Run
from unperturb.evaluation.routes import probe
from unperturb.evaluation.trials import Subject, Trials
from unperturb.modules import device_of, predict
from unperturb.pixels import on_grid
from unperturb.seeds import seeded
from unperturb.streams import Progress
from unperturb.workers import time_limit

PROBE_IMAGES = 2


@dataclass
class Lane:
    """One run on all the batches: for one defense or, if its examples are shared, for all."""

    run: Run
    subjects: list[int]
    batches: int
    expected: float
    """Seconds for the next batch."""
    spent: float = 0.0
    done: list[list[Outcome]] = field(default_factory=list)

    @property
    def key(self) -> str:
        return f"{self.run.key} {self.subjects}"


class Schedule:
    def __init__(
        self, trials: Trials, subjects: list[Subject], data: Dataset, journal: Journal
    ) -> None:
        self.trials, self.subjects, self.data, self.journal = trials, subjects, data, journal
        self.size: int = journal.settings["batch_size"]
        self.clean: list[list[Outcome]] = []
        self.lanes: list[Lane] = []
        self.faults: dict[int, str | None] = {}
        self.batch = functools.lru_cache(4)(self._batch)

    def _batch(self, position: int) -> Batch:
        part = self.data[position * self.size : (position + 1) * self.size]
        images, labels = (
            t.to(device_of(self.trials.model)) for t in part.tensors(self.trials.model)
        )
        return Batch(on_grid(images) if self.trials.grid else images, labels)

    def _piece[R](self, key: str, compute: Callable[[], R]) -> R:
        with seeded(self.journal.settings["seed"], key):
            piece: R = self.journal.once(key, compute)
        return piece

    def next_pieces[R](
        self, name: str, todo: range, compute: Callable[[int], R], end: float
    ) -> list[R]:
        """The next pieces, one from each process, up to the first that `end` cut short."""
        own = None
        if cluster.rank() < len(todo):
            position = todo[cluster.rank()]
            with time_limit(end - time.monotonic()):
                own = self._piece(f"{name} {position}", functools.partial(compute, position))
        return [piece for piece in itertools.takewhile(bool, cluster.gathered(own)) if piece]

    def run_clean(self, progress: Progress, seconds: float, end: float) -> None:
        """Judge the clean images: the first batch, and as many more as `seconds` allow."""
        enough = time.monotonic() + seconds
        sample = self.batch(0).images[:PROBE_IMAGES]
        with time_limit(end - time.monotonic()):
            for i, subject in enumerate(self.subjects):
                subject.random = self._piece(
                    f"random {i}", functools.partial(is_random, subject.defended, sample)
                )
        batches = -(-len(self.data) // self.size)
        while todo := range(len(self.clean), batches):
            late = self.clean and time.monotonic() > enough
            if cluster.agreed(bool(late and not self.journal.get(f"clean {todo[0]}"))):
                break
            if not (pieces := self.next_pieces("clean", todo, self._clean, end)):
                break
            self.clean += pieces
            progress(len(self.clean), batches)

    def _clean(self, position: int) -> list[Outcome]:
        batch = self.batch(position)
        bare = predict(self.trials.model, batch.images)
        Goal(batch.labels).check(bare)
        shared = {
            "classes": bare.shape[1],
            "probabilities": bool((bare >= 0).all() and ((bare.sum(1) - 1).abs() < 1e-3).all()),
        }
        return [self.trials.judge(s, batch, batch.images, bare) | shared for s in self.subjects]

    @property
    def shown(self) -> int:
        """The image in the picture grid: the first that the most defenses get right."""
        totals = [
            sum(shares) for shares in zip(*(o["correct"] for o in self.clean[0]), strict=True)
        ]
        return totals.index(max(totals))

    def lay_out(self, runs: Sequence[Run]) -> None:
        """Make the lanes, with what earlier runs finished already in them."""
        costs = [
            sum(batch[i]["seconds"] for batch in self.clean) / len(self.clean)
            for i in range(len(self.subjects))
        ]
        verdicts = [
            c * (self.trials.draws if s.random else 1)
            for c, s in zip(costs, self.subjects, strict=True)
        ]
        for run in runs:
            passes = run.attacker.passes(run.eps, self.trials.norm)
            batches = 1 if run.check == "unbounded" else len(self.clean)
            if run.victim != "defense":
                expected = passes * costs[0] + sum(verdicts)
                self.lanes.append(Lane(run, list(range(len(costs))), batches, expected))
                continue
            for i, subject in enumerate(self.subjects):
                draws = self.trials.eot if subject.random and run.threat == "adaptive" else 1
                self.lanes.append(Lane(run, [i], batches, passes * draws * costs[i] + verdicts[i]))
        for lane in self.lanes:
            while len(lane.done) < lane.batches and (
                piece := self.journal.get(f"{lane.key} {len(lane.done)}")
            ):
                lane.done.append(piece)
        for lane, done in zip(self.lanes, cluster.agreed([lane.done for lane in self.lanes])):
            lane.done = done
        for i in range(len(self.subjects)):
            self.faults[i] = (self.journal.get(f"probe {i}") or {}).get("fault")

    def longest(self) -> float:
        """Seconds left, roughly, if no attack ends early."""
        return sum(lane.expected * (lane.batches - len(lane.done)) for lane in self.lanes)

    def likeliest(self) -> float:
        """Seconds left, roughly, if the defenses fall quickly, as most do."""
        return sum(_hope(lane) * (lane.batches - len(lane.done)) for lane in self.lanes)

    def run_attacks(self, progress: Progress, end: float) -> None:
        total = sum(lane.batches for lane in self.lanes)
        while ready := [lane for lane in self.lanes if self._ready(lane)]:
            progress(sum(len(lane.done) for lane in self.lanes), total)
            costs = [lane.spent + _hope(lane) for lane in ready]
            lane, start = ready[cluster.agreed(costs.index(min(costs)))], time.monotonic()
            attack = functools.partial(self._attack, lane)
            if not (pieces := self.next_pieces(lane.key, self._ready(lane), attack, end)):
                return
            lane.done += pieces
            lane.expected = (time.monotonic() - start) / len(pieces)
            lane.spent += time.monotonic() - start
        progress(total, total)

    def _earlier(self, lane: Lane) -> list[Outcome]:
        """What each of the lane's batches starts from, as far as that is known."""
        if not lane.run.after:
            return [batch[lane.subjects[0]] for batch in self.clean]
        parent = next(
            p for p in self.lanes if p.run == lane.run.after and p.subjects == lane.subjects
        )
        return [batch[0] for batch in parent.done]

    def _ready(self, lane: Lane) -> range:
        return range(len(lane.done), min(lane.batches, len(self._earlier(lane))))

    def _attack(self, lane: Lane, position: int) -> list[Outcome]:
        run, batch = lane.run, self.batch(position)
        strongest = max(other.run.eps or 0 for other in self.lanes if not other.run.check)
        shown = (
            self.shown if not position and not run.check and run.eps in (None, strongest) else None
        )
        if run.attacker.method.gradients:
            self._probe(lane.subjects[0])
        if run.victim != "defense":
            return self.trials.transfer(run, self.subjects, batch, shown)
        subject = self.subjects[lane.subjects[0]]
        return [self.trials.direct(run, subject, batch, self._earlier(lane)[position], shown)]

    def _probe(self, i: int) -> None:
        first, subject = self.batch(0), self.subjects[i]
        sample = first.images[:PROBE_IMAGES], first.labels[:PROBE_IMAGES]
        found = self._piece(f"probe {i}", lambda: asdict(probe(subject.defended, *sample)))
        subject.routes, self.faults[i] = found["routes"], found["fault"]


def _hope(lane: Lane) -> float:
    """Seconds for the next batch. Until one is timed, an adaptive attack is hoped to end early."""
    hopeful = (
        lane.run.threat == "adaptive" and lane.run.attacker.takes("early_stop") and not lane.spent
    )
    return lane.expected / (100 if lane.run.after else 10) if hopeful else lane.expected
