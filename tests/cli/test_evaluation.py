"""`attack` and `evaluate`."""

import json
import subprocess
import sys
import time

import pytest
import torch
from helpers import accuracy

from unperturb import load_classifier, load_dataset


@pytest.mark.parametrize(
    "options",
    ["--attack pgd:steps=10 --eps 0.1", "--attack deepfool", "--attack bim --norm l2 --eps 3"],
)
def test_saved_examples_still_fool_the_model(cli, folder, tiny, tmp_path, options):
    code, out, _ = cli(
        "attack", folder, "--model", tiny, "-o", "out", "--seed", 0, *options.split()
    )
    model = load_classifier(tiny)
    (clean, labels), (attacked, same) = (
        load_dataset(d, model).tensors(model) for d in (folder, tmp_path / "out")
    )
    assert code == 0 and torch.equal(labels, same) and accuracy(model, attacked, labels) == 0
    assert "gets 0 right, and got 12" in out
    if "0.1" in options:
        assert "L∞ 25/255" in out and ((attacked - clean).abs().max() * 255).round() == 25


def test_attack_aims_at_a_class_by_name(cli, folder, tiny):
    options = "-o out --attack pgd --eps 0.2 --seed 0 --target Sea_lion".split()
    out = cli("attack", folder, "--model", tiny, *options)[1]
    assert "12 are classified as the target" in out


def test_attack_writes_only_inside_its_folder(cli, folder, tiny, tmp_path):
    (folder / "labels.csv").write_text("file,label\n../photos/0.png,0\nmissing.png,1\n")
    code, _, err = cli(
        "attack", folder, "--model", tiny, "-o", "out", "--attack", "fgsm", "--eps", "1/255"
    )
    assert code == 1 and "missing.png" in err
    assert (tmp_path / "out/labels.csv").read_text() == "file,label\n0.png,0\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("attack photos -o out --attack fgsm --eps 0.001", "at least 1/255"),
        ("attack photos -o out --attack fgsm", "needs a strength"),
        ("attack photos -o photos --attack fgsm --eps 1/255", "is an input"),
        ("evaluate photos -o out --eps 8", "8/255"),
        ("evaluate photos -o out --attack pdg", "Did you mean 'pgd'"),
        ("evaluate photos -o out --attack pgd:eps=0.1", "whole run"),
        ("evaluate photos -o out --attack pgd:steps=0", "at least 1"),
        ("evaluate photos -o out --attack pgd --threat black-box", "surrogate"),
        ("evaluate photos -o out --budget soon", "10m"),
        ("evaluate photos -o out --min-accuracy 70", "70%"),
        ("evaluate nowhere -o out", "does not exist"),
    ],
)
def test_a_wrong_call_exits_with_2_and_says_why(cli, folder, tiny, tmp_path, arguments, message):
    code, out, err = cli(*arguments.split(), "--model", tiny)
    assert (code, out) == (2, "") and message in err and not (tmp_path / "out").exists()


def test_evaluate_takes_several_values_and_works_as_a_gate(cli, folder, tiny, tmp_path):
    options = "--defense jpeg median --attack fgsm --attack noise --eps 1/255 2/255 -o out".split()
    code, out, err = cli("evaluate", folder, "--model", tiny, *options, "--min-accuracy", "10%")
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert code == 0 and out.startswith(results["verdict"][0]) and "expected to take" in err
    assert [len(d["attacks"]) for d in results["defenses"]] == [6, 6, 6]
    assert results["versions"]["torch"] and (tmp_path / "out/report.html").exists()
    code, _, err = cli(
        "evaluate",
        folder,
        "--model",
        tiny,
        "--attack",
        "fgsm",
        "--eps",
        "0.3",
        "--defense",
        "jpeg",
        "-o",
        "strong",
        "--min-accuracy",
        "0.9",
    )
    assert code == 1 and "below 90.0%" in err


def test_a_killed_evaluation_loses_nothing(cli, folder, tiny, tmp_path):
    options = [
        "evaluate",
        folder,
        "--model",
        tiny,
        *["--defense", "jpeg", "--attack", "pgd:steps=5", "--seed", "1", "--batch-size", "4", "-o"],
    ]
    with subprocess.Popen([sys.executable, "-m", "unperturb", *options, "killed"]) as process:
        while len(list(tmp_path.glob("killed/pieces/*.json"))) < 10 and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    kept = {path: path.stat().st_mtime_ns for path in tmp_path.glob("killed/pieces/*.json")}
    assert cli(*options, "killed")[0] == cli(*options, "whole")[0] == 0
    assert len(kept) >= 10 and all(path.stat().st_mtime_ns == at for path, at in kept.items())
    a, b = (
        json.loads((tmp_path / name / "results.json").read_text()) for name in ("killed", "whole")
    )
    assert [d["attacks"] for d in a["defenses"]] == [d["attacks"] for d in b["defenses"]]
