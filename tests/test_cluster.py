"""Two processes under torchrun, against one."""

import json
import subprocess
import sys

import pytest
import torch
from helpers import photos

from unperturb import Restorer, batches, load_classifier
from unperturb.images import Picture, write_png

# Several commands share one launch, since starting processes is what takes the time.
PROGRAM = """
import json, os, signal, sys
from unperturb import cluster
from unperturb.cli import main
from unperturb.evaluation.trials import Trials

commands, victim, judged = json.loads(sys.argv[1]), sys.argv[2], []
judge = Trials.judge

def dying(*arguments):
    judged.append(1)
    if len(judged) == 12 and os.environ["RANK"] == victim:
        os.kill(os.getpid(), signal.SIGKILL)
    return judge(*arguments)

Trials.judge = dying
with cluster.joined():
    for command in commands:
        try:
            main(command)
        except SystemExit as stop:
            assert stop.code == 0
"""


def torchrun(tmp_path, commands, victim="none"):
    (tmp_path / "program.py").write_text(PROGRAM)
    launch = (
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    )
    command = [sys.executable, *launch, "program.py", json.dumps(commands), victim]
    return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)


def untimed(path):
    results = json.loads(path.read_text())
    return [d | {"seconds_an_image": 0} for d in results["defenses"]], results["checks"]


def test_two_processes_give_ones_results_though_a_worker_is_killed(cli, folder, tiny, tmp_path):
    common = "photos", "--model", str(tiny), "--seed", "3", "--batch-size", "2"
    random = "--defense", "resize-pad"
    evaluate = "evaluate", *common, *random, "--attack", "fgsm", "--draws", "2", "--eot", "2", "-o"
    classify, purify = ("classify", *common, *random), ("purify", *common, *random, "-o")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        labels = cli(*classify)[1]
        assert cli(*evaluate, "one")[0] == cli(*purify, "one/files")[0] == 0
    finally:
        torch.set_num_threads(threads)

    assert torchrun(tmp_path, [[*evaluate, "two"]], victim="1").returncode
    kept = {path: path.stat().st_mtime_ns for path in (tmp_path / "two/pieces").glob("*.json")}
    assert len(kept) > 8 and not (tmp_path / "two/results.json").exists()
    trainings = [
        ["train", "purifier", *common, "--steps", "4"],
        ["train", "classifier", "photos", "--steps", "4", "--architecture", "lenet"],
    ]
    run = torchrun(tmp_path, [classify, [*evaluate, "two"], [*purify, "two/files"], *trainings])
    assert run.returncode == 0, run.stderr
    assert run.stdout.startswith(labels) and run.stdout.count("Wrote purifier") == 1
    assert all(path.stat().st_mtime_ns == time for path, time in kept.items())
    assert untimed(tmp_path / "one/results.json") == untimed(tmp_path / "two/results.json")
    one, two = (
        {p.name: p.read_bytes() for p in (tmp_path / n / "files").iterdir()} for n in ("one", "two")
    )
    assert one == two and len(one) == 12
    assert Restorer.from_pretrained(tmp_path / "purifier").record["curve"][-1]["step"] == 4
    assert load_classifier(tmp_path / "classifier")(photos(1)).shape == (1, 4)


@pytest.mark.parametrize("seed", [(), ("--seed", 5)])
def test_purify_goes_on_where_it_stopped(seed, cli, folder, tmp_path, monkeypatch):
    real, sizes = batches.purify_pictures, []

    def interrupted(purifier, pictures, *more):
        sizes.append(len(pictures))
        if len(sizes) == 5:
            raise KeyboardInterrupt
        return real(purifier, pictures, *more)

    monkeypatch.setattr(batches, "purify_pictures", interrupted)
    command = "purify", folder, "--defense", "resize-pad", "--batch-size", 2, *seed, "-o"
    assert cli(*command, "out")[0] == 130
    write_png(folder / "0.png", Picture.of(torch.zeros(3, 9, 9)))
    code, out, _ = cli(*command, "out")
    # Six files were noted as written, and the batch of the one that changed is done again.
    assert (code, len(out.splitlines()), sum(sizes[5:])) == (0, 12, 8)
    files = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert len(files) == 12
    if seed:
        cli(*command, "whole")
        assert files == {path.name: path.read_bytes() for path in (tmp_path / "whole").iterdir()}
