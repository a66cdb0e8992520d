import json

import pytest
import torch
from helpers import Counting

from unperturb import UnperturbError, evaluate, write_report
from unperturb.evaluation.verdict import shortfalls


@pytest.fixture
def run(linear):
    def run(model=linear, **settings):
        usual = {"defenses": "none", "eps": 0.01, "threats": "certified", "sigma": 0.02, "seed": 0}
        return evaluate(model, (linear.images, linear.labels), **usual | settings)

    return run


def test_figures_follow_the_radii_and_the_page_draws_them(run, linear, tmp_path):
    results = run(defenses=["quantize:levels=256", lambda x: 1 - x])
    bare, rounded, inverted = (d["certified"] for d in results["defenses"])
    radii = torch.tensor(bare["radii"])
    assert (radii <= linear.least_distance("l2")).all()
    assert bare["cases"][1]["accuracy"] == pytest.approx((radii > 0.01).float().mean())
    assert rounded["cases"][1]["accuracy"] > 0.3
    assert inverted["cases"][0]["accuracy"] == 0
    assert results["settings"]["norm"] == "l2"
    assert "proven to stay right within L2 0.01" in results["verdict"][0]
    assert [reason.split(" keeps ")[1] for reason in shortfalls(results, 0.3)] == [
        "0.0%, below 30.0%"
    ]
    write_report(json.loads(json.dumps(results)), tmp_path / "report.html")
    assert "Certified accuracy against radius" in (tmp_path / "report.html").read_text()


def test_stopping_early_is_said_and_draws_less(run, linear, tmp_path):
    full, early = Counting(linear), Counting(linear)
    run(full)
    results = run(early, enough=0.01)
    assert sum(early.seen) < sum(full.seen) / 3
    assert any("other radii are too low" in line for line in results["verdict"])
    write_report(results, tmp_path / "report.html")


def test_a_second_run_certifies_nothing_again(run, linear, tmp_path):
    model = Counting(linear)
    first = run(model, output=tmp_path)
    model.seen.clear()
    assert run(model, output=tmp_path)["defenses"] == first["defenses"]
    assert not model.seen


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"norm": "linf"}, "about L2"),
        ({"eps": 0.05}, "the largest is 0.049"),
        ({"enough": 0.005}, "less than the largest eps"),
        ({"enough": 0.05}, "no radius reaches 0.05"),
        ({"threats": "unaware"}, "wasn't asked for"),
        ({"attacks": "fgsm"}, "fits these threat models"),
    ],
)
def test_a_question_that_it_cannot_answer_is_refused(run, settings, message):
    with pytest.raises(UnperturbError, match=message):
        run(**settings)
