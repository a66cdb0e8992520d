"""`purify`, `classify`, `demo` and `list`."""

import json
import shutil
import subprocess
import sys

import pytest
import torch
from helpers import CLASS_NAMES, photos
from PIL import Image

from unperturb import defend, load_classifier, purifier
from unperturb.attacks import ATTACKS
from unperturb.defenses import DEFENSES
from unperturb.images import Picture, read_picture, write_png


def tree(root):
    return sorted(p.relative_to(root).as_posix() for p in root.rglob("*") if p.is_file())


def test_help_does_not_import_pytorch():
    command = [sys.executable, "-X", "importtime", "-m", "unperturb", "evaluate", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--budget" in result.stdout and "typer" in result.stderr and "torch" not in result.stderr


def test_list_names_every_method_with_its_settings(cli):
    code, out, _ = cli("list")
    assert (
        code == 0
        and "quality=50" in out
        and all(f"  {name} " in out for name in DEFENSES | ATTACKS)
    )


def test_purify_keeps_the_tree_and_names_a_broken_file(cli, tmp_path):
    (inner := tmp_path / "in/deep").mkdir(parents=True)
    for name in "a.jpg", "a.png", "A.bmp", "b.webp":
        Image.effect_noise((21, 13), 40).save(inner / name)
    (inner / "broken.png").write_text("no")
    (inner / "notes.txt").write_text("no")
    for _ in range(2):  # The second run mustn't take the first's outputs as inputs.
        code, out, err = cli("purify", "in", "-o", "in/out", "--defense", "median")
        assert code == 1 and "broken.png: it is not an image" in err and len(out.splitlines()) == 4
        assert tree(tmp_path / "in/out") == [f"deep/{n}.png" for n in ("A.bmp", "a.jpg", "a", "b")]
    expected = purifier("median")(read_picture(inner / "a.png").colour[None])[0]
    assert torch.equal(read_picture(tmp_path / "in/out/deep/a.png").colour, expected)


def test_purify_overwrites_neither_an_input_nor_a_strangers_file(cli, folder):
    before = (folder / "0.png").read_bytes()
    code, _, err = cli("purify", folder, "-o", folder)
    assert code == 2 and "is an input" in err
    Image.new("RGB", (9, 9)).save(folder / "0.jpg")
    code, _, err = cli("purify", folder / "0.jpg", "-o", folder)
    assert code == 1 and "won't be replaced" in err and (folder / "0.png").read_bytes() == before


def test_purify_keeps_the_size_and_transparency_of_every_format(cli, data, tmp_path):
    assert (
        cli("purify", data / "formats/png", "-o", "out", "--defense", "dip-fast:max_steps=2")[0]
        == 0
    )
    for path in (data / "formats/png").glob("*.png"):
        assert (
            read_picture(tmp_path / "out" / path.name).samples.shape
            == read_picture(path).samples.shape
        )


@pytest.mark.parametrize("spec", ["median", "resize-pad:smallest=0.3"])
def test_transparency_is_cleaned_and_moves_with_the_colour(cli, tmp_path, spec):
    plane = torch.rand(1, 20, 20)
    write_png(tmp_path / "a.png", Picture.of(torch.rand(3, 20, 20)))
    write_png(tmp_path / "b.png", Picture.of(plane.expand(3, -1, -1), plane))
    assert cli("purify", "a.png", "b.png", "-o", "out", "--defense", spec, "--seed", 0)[0] == 0
    cleaned = read_picture(tmp_path / "out/b.png")
    assert (cleaned.alpha - cleaned.colour).abs().max() < 1.5 / 255
    assert (cleaned.alpha - plane).abs().mean() > 0.05


def test_only_a_seed_repeats_a_run(cli, folder, tmp_path):
    def run(*seed):
        cli("purify", folder, "-o", "out", "--defense", "resize-pad", "--batch-size", 5, *seed)
        return [(tmp_path / "out" / name).read_bytes() for name in tree(tmp_path / "out")]

    assert run("--seed", 4) == run("--seed", 4) != run() != run()


@pytest.mark.parametrize("spec", ["dip-fast", "dip-adaptive:max_steps=5"])
def test_trace_draws_the_fit(cli, folder, tiny, tmp_path, spec):
    assert (
        cli("purify", folder / "0.png", "-o", "out", "--trace", "--defense", spec, "--model", tiny)[
            0
        ]
        == 0
    )
    assert tree(tmp_path / "out") == ["0.png", "0.trace.png"]
    assert read_picture(tmp_path / "out/0.trace.png").colour.std() > 0.1


def test_classify_gives_the_librarys_answers(cli, folder, tiny):
    code, out, _ = cli(
        "classify", folder, "gone.png", "--model", tiny, "--defense", "quantize:levels=2", "--json"
    )
    top = defend(load_classifier(tiny), "quantize:levels=2")(photos(24)[:12]).softmax(1).max(1)
    assert code == 1 and [json.loads(line) for line in out.splitlines()] == [
        {
            "file": str(folder / f"{i}.png"),
            "label": label,
            "name": CLASS_NAMES[label],
            "confidence": pytest.approx(p, abs=1e-4),
        }
        for i, (p, label) in enumerate(zip(top.values.tolist(), top.indices.tolist(), strict=True))
    ]


def test_classify_flags_at_the_calibrated_rate(cli, folder, tiny):
    common = "classify", folder, "--model", tiny, "--defense", "quantize:levels=3"
    code, out, err = cli(*common, "--calibrate", folder, "--false-alarms", "25%")
    assert code == 0 and out.count("suspicious") == 2
    assert cli(*common, "--threshold", err.split()[-1])[1] == out


def test_a_file_name_cannot_drive_the_terminal(cli, folder, tiny):
    shutil.copy(folder / "0.png", "a\x1b[2J\n.png")
    assert cli("classify", "a\x1b[2J\n.png", "--model", tiny)[1].startswith(
        r"a\x1b[2J\n.png" + "\t0\tcat"
    )


@pytest.mark.parametrize("own", [True, False])
def test_the_demo_fools_resnet_and_brings_the_label_back(own, cli, data, tmp_path):
    photo = [data / "photos-test/0c7ac4a8c9dfa802.png", "--eps", "1/255"] * own
    code, out, _ = cli("demo", *photo)
    original, attacked, cleaned = (
        line.split(" (")[0].split(maxsplit=1)[1] for line in out.splitlines()[:3]
    )
    assert code == 0 and original == cleaned != attacked and (tmp_path / "demo.png").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("purify photos -o out --defense jpg", "Did you mean 'jpeg'"),
        ("purify photos -o out --defense lowpass-vote", "--model"),
        ("purify photos -o out --defense jpeg --trace", "has none"),
        ("purify photos -o out --device tpu9", "tpu9"),
        ("purify nowhere -o out", "No such file"),
        ("classify photos --calibrate photos", "at least 19"),
        ("classify photos --model ./nowhere", "does not exist"),
        ("demo --eps 8", "8/255"),
        ("demo photos/0.png -o photos/0.png", "is an input"),
    ],
)
def test_a_wrong_call_exits_with_2_and_says_why(cli, folder, tmp_path, arguments, message):
    code, out, err = cli(*arguments.split())
    assert (code, out) == (2, "") and message in err and not (tmp_path / "out").exists()


def test_the_demo_has_a_photo_of_its_own(cli, tiny, tmp_path):
    code, out, _ = cli("demo", "--model", tiny, "-o", "pictures")
    assert code == 0 and [line.split()[0] for line in out.splitlines()[:3]] == [
        "Original",
        "Attacked",
        "Cleaned",
    ]
    assert read_picture(tmp_path / "pictures/demo.png").colour.std() > 0.1
