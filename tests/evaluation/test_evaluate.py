import functools
import json

import numpy as np
import pytest
import torch
from helpers import Linear
from torch import nn

from unperturb import UnperturbError, attacks, defend, evaluate
from unperturb.evaluation.routes import probe, routes
from unperturb.evaluation.verdict import shortfalls
from unperturb.workers import OutOfTime


def run(model, *arguments, **settings):
    return evaluate(model, (model.images, model.labels), *arguments, **{"seed": 0} | settings)


def row(results, threat, attack, defense=-1):
    rows = results["defenses"][defense]["attacks"]
    return next(r for r in rows if (r["threat"], r["attack"]) == (threat, attack))


def failed(results):
    return {check["name"] for check in results["checks"] if not check["passed"]}


def figures(results):
    return [[r["outcomes"] for r in d["attacks"]] + d["worst_cases"] for d in results["defenses"]]


def test_the_standard_set_finds_the_true_robust_accuracy(linear):
    least = linear.least_distance("linf")
    eps = float(least.sort().values[29:31].mean())
    results = run(linear, "none", eps=eps, batch_size=40)
    cases = results["defenses"][0]["worst_cases"]
    assert [case["threat"] for case in cases] == ["unaware", "black-box", "adaptive"]
    assert cases[-1]["correct"] == (least > eps).tolist() and not failed(results)
    assert cases[-1]["interval"] == pytest.approx([0.1419, 0.4019], abs=1e-4)
    names = {"clean accuracy", "logits", "gradients", "valid examples", "no bound"}
    assert {c["name"] for c in results["checks"]} == names | {
        "doubled steps",
        "iterative",
        "adaptive",
    }


def test_an_image_must_survive_every_attack_up_to_that_strength(linear):
    results = run(linear, "median", ["fgsm", "noise"], [0.005, "5/255"])
    defense = results["defenses"][1]
    every = [defense["clean"], *defense["attacks"]]
    assert (
        defense["worst_cases"][-1]["correct"]
        == np.min([r["outcomes"]["correct"] for r in every], 0).tolist()
    )
    assert "No iterative adaptive attack" in results["verdict"][1]


def test_unaware_examples_are_made_once_for_all_defenses(linear):
    calls = []

    def mine(model, images, labels, *, eps):
        calls.append(len(images))
        return attacks.fgsm(model, images, labels, eps=eps)

    results = run(linear, ["jpeg", "median", "tv"], mine, 0.01, threats="unaware")
    assert calls == [16, 16, 8] and len(results["defenses"]) == 4


def test_hidden_gradients_are_flagged_and_attacked_all_the_same(linear):
    results = run(linear, lambda x: (x * 31).round() / 31, "pgd:steps=10", 0.1)
    assert failed(results) == {"gradients"}
    assert row(results, "adaptive", "pgd:steps=10")["accuracy"] == 0
    assert "gives no real protection against an attacker who knows" in results["verdict"][0]


class Misleading(Linear):
    def forward(self, images):
        return super().forward(2 * images.detach() - images)


def test_gradients_that_mislead_fail_the_checks():
    results = run(Misleading(10), "none", ["bim", "square:queries=100"], 0.03)
    assert {"adaptive", "no bound"} <= failed(results)
    assert shortfalls(results, 1e-9)


def test_an_attack_that_has_not_converged_fails_the_checks(linear):
    results = run(linear, "none", ["fgsm", "bim:steps=2,step_size=0.002"], 0.05, threats="adaptive")
    assert {"doubled steps", "iterative"} <= failed(results)


def test_accuracy_that_rises_with_strength_fails_the_checks(linear):
    def odd(model, images, labels, *, eps):
        return attacks.fgsm(model, images, labels, eps=eps) if eps < 0.06 else images

    assert failed(run(linear, "none", odd, [0.05, 0.1], threats="unaware")) == {"rising strength"}


def test_a_cheating_attack_is_caught(linear):
    results = run(linear, "none", lambda m, x, y, *, eps: 1 - x, 0.001, threats="unaware")
    assert (
        failed(results) == {"valid examples"}
        and results["defenses"][0]["attacks"][0]["accuracy"] > 0.8
    )


def test_probabilities_are_noticed(linear):
    model = nn.Sequential(linear, nn.Softmax(1))
    assert "logits" in failed(evaluate(model, (linear.images, linear.labels), "none", "fgsm"))


def test_wrong_labels_are_reported_instead_of_robustness(linear):
    linear.labels = (linear.labels + 1) % 10
    results = run(linear, "jpeg")
    assert "near chance" in results["verdict"][0] and not results["defenses"][1]["attacks"]


def test_a_random_defense_gets_many_draws_and_eot(linear):
    def jitter(x):
        return (x + 0.03 * torch.randn_like(x)).clamp(0, 1)

    results = run(linear, [jitter, "median"], "fgsm", 0.003)
    assert [d["random"] for d in results["defenses"]] == [False, True, False]
    clean = results["defenses"][1]["clean"]
    assert clean["worst_draw"] < clean["accuracy"] - 0.1
    assert {round(10 * share, 6) % 1 for share in clean["outcomes"]["correct"]} == {0}


def test_each_stage_is_aimed_at(linear):
    defended = defend(linear, "lowpass-vote")
    found = probe(defended, linear.images, linear.labels).routes
    assert {"all stages", *(f"stage {n}" for n in range(1, 7))} <= {*found}
    for model in routes(defended).values():
        assert torch.equal(model(linear.images.clone().requires_grad_()), defended(linear.images))


def test_minimum_norm_attacks_report_their_median_distance(linear):
    results = run(linear, "none", "deepfool", norm="l2", threats="unaware")
    expected = float(np.median(linear.least_distance("l2")))
    assert row(results, "unaware", "deepfool")["median_distance"] == pytest.approx(
        1.02 * expected, rel=0.01
    )


def test_the_grid_is_recorded_and_rounds_the_strength_down(linear):
    results = run(linear, "none", "pgd:steps=10", 2.9 / 255, grid=True)
    assert results["settings"]["grid"] and results["settings"]["eps"] == [2 / 255]
    assert max(row(results, "adaptive", "pgd:steps=10")["outcomes"]["distance"]) == pytest.approx(
        2 / 255, abs=1e-6
    )


def test_a_surrogate_is_a_black_box_attacker(linear):
    results = run(linear, "none", "fgsm", 0.02, surrogate=Linear(10))
    transferred = row(results, "black-box", "fgsm on the surrogate")["accuracy"]
    assert row(results, "unaware", "fgsm")["accuracy"] < transferred - 0.3


def test_clean_accuracy_lost_is_given_for_each_class(linear):
    defense = run(linear, lambda x: torch.full_like(x, 0.5), "noise")["defenses"][1]
    assert {c["label"]: c["defended"] for c in defense["clean"]["classes"]} == {
        label: float(label == 0) for label in linear.labels.tolist()
    }


def breaking_after(count, error):
    """An attack that can be made to break off, without that changing which attack it is."""
    left = [count]

    def attack(model, images, labels, *, eps):
        left[0] -= 1
        if left[0] < 0:
            raise error
        return attacks.pgd(model, images, labels, eps=eps, steps=2)

    return attack, left


@pytest.mark.parametrize("count", [0, 2, 7])
def test_a_broken_off_run_resumes_to_the_same_results(linear, tmp_path, count):
    attack, left = breaking_after(1000, KeyboardInterrupt)
    go = functools.partial(run, linear, "resize-pad", attack, 0.01, draws=2, eot=2)
    whole, calls = go(), 1000 - left[0]
    left[0] = count
    with pytest.raises(KeyboardInterrupt):
        go(output=tmp_path)
    left[0] = 1000
    assert figures(go(output=tmp_path, seed=None)) == figures(whole)
    assert calls - count <= 1000 - left[0] <= calls - count + 2
    assert figures(json.loads((tmp_path / "results.json").read_text())) == figures(whole)


def test_runs_with_other_settings_are_not_mixed(linear, tmp_path):
    run(linear, "jpeg", "fgsm", 0.01, output=tmp_path)
    before = (tmp_path / "results.json").read_bytes()
    for arguments, settings, cause in [
        (("jpeg", "fgsm", 0.02), {}, "eps"),
        (("jpeg:quality=9", "fgsm", 0.01), {}, "defenses"),
        (("jpeg", "fgsm", 0.01), {"seed": 1}, "seed"),
    ]:
        with pytest.raises(UnperturbError, match=rf"other settings \({cause}\)"):
            run(linear, *arguments, output=tmp_path, **settings)
    linear.images[0] = 0
    linear.layer.weight.data[0, 0] += 1
    with pytest.raises(UnperturbError, match=r"\(model, data\)"):
        run(linear, "jpeg", "fgsm", 0.01, output=tmp_path)
    assert (tmp_path / "results.json").read_bytes() == before


def test_an_attack_cut_short_is_an_upper_bound_and_fails_the_gate(linear):
    results = run(linear, "none", breaking_after(1, OutOfTime)[0], 0.2, threats="unaware")
    (cut,) = results["defenses"][0]["attacks"]
    assert (cut["upper_bound"], cut["accuracy"], cut["reached"]["images"]) == (True, 0.6, 16)
    assert "≤ 60.0%" in results["verdict"][0] and "in full" in shortfalls(results, 0.5)[0]


def test_the_budget_ends_an_attack_that_would_never_end(linear, monkeypatch):
    now = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])

    def endless(model, images, labels, *, eps):
        while True:
            now[0] += 1
            model(images)

    notes = []
    results = run(linear, "none", endless, threats="unaware", budget=50, notify=notes.append)
    assert now[0] == 51 and results["defenses"][0]["attacks"][0]["upper_bound"]
    assert "expected to take" in notes[0]
