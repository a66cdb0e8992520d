import copy
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
from helpers import accuracy, photos
from torch import nn

import unperturb
from unperturb import Restorer, UnperturbError, attacks, purifier, train_purifier
from unperturb.pixels import psnr
from unperturb.training import loop


@pytest.fixture
def quick(linear, tmp_path):
    """Trains for a few steps, for the tests that aren't about the result's quality."""

    def train(name="out", **settings):
        settings = {"steps": 4, "batch_size": 8, "seed": 1} | settings
        return train_purifier(linear, (linear.images, linear.labels), tmp_path / name, **settings)

    return train


@pytest.mark.parametrize("recipe", ["default", "paper", "comdefend"])
def test_each_recipe_protects_real_digits(recipe, digits, data, tmp_path):
    model, images, labels = digits
    training = unperturb.load_dataset(data / "mnist-train.npz", limit=1500)
    settings = {"eps": 0.25, "steps": 90, "batch_size": 16, "holdout": 50, "seed": 0}
    settings |= {"levels": 2} if recipe != "comdefend" else {}
    restorer = train_purifier(model, training, tmp_path, recipe=recipe, **settings)
    attacked, defended = (
        attacks.fgsm(model, images, labels, eps=0.25),
        unperturb.defend(model, tmp_path),
    )
    assert accuracy(model, attacked, labels) < 0.1 and accuracy(defended, images, labels) > 0.85
    if recipe != "comdefend":  # It has seen no attack, and is scarcely trained here.
        assert accuracy(defended, attacked, labels) > 0.7
    if recipe == "paper":
        assert psnr(restorer(images), images).mean() > psnr(images.round(), images).mean() + 2


def test_the_classifier_is_never_changed(tmp_path):
    model = nn.Sequential(nn.BatchNorm2d(3), nn.Flatten(), nn.Dropout(), nn.Linear(192, 3))
    before, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    with torch.inference_mode():
        train_purifier(model, photos(20, side=8), tmp_path, steps=4)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert model.training and all(p.grad is None and p.requires_grad for p in model.parameters())
    assert torch.equal(state, torch.get_rng_state())


def test_without_labels_it_uses_the_classifiers_own(linear, quick, tmp_path):
    images = linear.images[:1].expand(20, -1, -1, -1)
    own, other = (linear.labels[:1].expand(20) + n for n in (0, 1))
    results = [
        train_purifier(linear, data, tmp_path / str(i), steps=3, levels=256, seed=0)(images)
        for i, data in enumerate([images, (images, own), (images, other % 10)])
    ]
    assert torch.equal(results[0], results[1]) and not torch.equal(results[0], results[2])


def test_it_picks_the_levels_that_validate_best(quick):
    restorer = quick(eps=0.05, recipe="paper")
    tried = restorer.record["levels_tried"]
    assert list(tried) == [2, 3, 4, 6] and tried[restorer.settings["levels"]] == max(tried.values())


@pytest.mark.parametrize("kill_after", [1, 3, 7])
def test_a_killed_run_goes_on_to_the_same_weights(kill_after, quick, linear, monkeypatch):
    monkeypatch.setattr(loop, "SAVE_EVERY_SECONDS", 0)
    settings, steps = {"steps": 8, "scale": 2}, []

    def step(*_):
        steps.append(1)
        if len(steps) == kill_after:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        quick("killed", **settings, progress=step)
    with pytest.raises(UnperturbError, match="differs in: recipe"):
        quick("killed", **settings, recipe="paper")
    resumed = quick("killed", **settings, progress=step, seed=None)
    assert len(steps) == 8
    torch.testing.assert_close(resumed.state_dict(), quick(**settings).state_dict(), atol=0, rtol=0)


def test_the_best_checkpoint_is_kept(tmp_path):
    network, seen = nn.Linear(1, 1, bias=False), []

    def validate():
        seen.append(network.weight.item())
        return {"clean": -abs(len(seen) - 2)}

    optimizers = [torch.optim.SGD(network.parameters(), 0.1)]
    task = loop.Task(
        network, optimizers, lambda *_: network.weight.sum(), validate, lambda f: f["clean"]
    )
    loop.Loop(tmp_path, 0, 12, float("inf"), lambda *_: None).fit(task)
    assert len(set(seen)) == loop.VALIDATIONS and network.weight.item() == seen[1]


def test_a_budget_ends_the_run(quick, monkeypatch):
    steps, step = [], loop._step
    monkeypatch.setattr(loop, "_step", lambda *a: steps.append(1) or step(*a))
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: 1000 * len(steps)))
    assert quick(steps=None, budget=10_000, levels=4).record["curve"][-1]["step"] == 10


def test_a_higher_scale_starts_as_the_lower_one(quick):
    restorer = quick(levels=4)
    for shape in torch.randint(1, 40, (3, 2)).tolist():
        images = torch.rand(2, 3, *shape)
        before = restorer(images)
        if restorer.network.scale < 4:
            restorer.double_scale()
        torch.testing.assert_close(restorer(images), before, atol=1e-5, rtol=0)
    assert restorer.network(images).shape[-2:] == (4 * shape[0], 4 * shape[1])


@pytest.mark.parametrize("name", ["plain", "a+b, c@d:e=f", "jpeg"])
def test_the_folder_is_a_spec(name, quick, linear, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = purifier("median")(quick(name, scale=2)(linear.images))
    files = sorted(path.name for path in Path(name).iterdir())
    assert files == ["README.md", "config.json", "curves.png", "model.safetensors"]
    chain = purifier(f"{'./' * (name == 'jpeg')}{name}+median")
    assert torch.equal(chain(linear.images), expected) and purifier(chain.spec).spec == chain.spec


def test_finished_work_and_strangers_files_are_kept(quick, tmp_path):
    quick()
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/README.md").write_text("mine")
    for name in "out", "notes":
        with pytest.raises(UnperturbError, match="won't be replaced"):
            quick(name)
    assert quick("further", start=tmp_path / "out").record["start"] == "out"


def test_it_goes_to_the_hub_and_back(quick, linear, tmp_path, monkeypatch):
    class Hub:
        def __init__(self, token): ...

        def create_repo(self, name, private, exist_ok):
            assert private
            return SimpleNamespace(repo_id=name)

        def upload_folder(self, *, repo_id, folder_path):
            return SimpleNamespace(
                commit_url=shutil.copytree(folder_path, tmp_path / "hub" / repo_id)
            )

    monkeypatch.setattr(huggingface_hub, "HfApi", Hub)
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda name, f: tmp_path / "hub" / name / f
    )
    restorer = quick()
    assert "library_name: unperturb" in (restorer.push_to_hub("me/mine") / "README.md").read_text()
    for loaded in Restorer.from_pretrained("me/mine"), purifier("me/mine"):
        assert torch.equal(loaded(linear.images), restorer(linear.images))


def flip_a_bit(content):
    return content[:-9] + bytes([content[-9] ^ 1]) + content[-8:]


@pytest.mark.parametrize(
    ("file", "harm", "message"),
    [
        ("model.safetensors", lambda b: b[:1000], "model.safetensors is damaged"),
        ("model.safetensors", flip_a_bit, "model.safetensors is damaged"),
        ("config.json", lambda b: b[:50], "config.json is damaged"),
        ("config.json", lambda b: b"[]", "config.json is damaged"),
        ("config.json", lambda b: b.replace(b'"width": 48', b'"width": 32'), "is damaged"),
        ("config.json", lambda b: b.replace(b'"format": 1', b'"format": 2'), "upgrade"),
    ],
)
def test_a_damaged_folder_is_named(file, harm, message, tmp_path):
    Restorer.from_pretrained("mnist").save_pretrained(tmp_path)
    (tmp_path / file).write_bytes(harm((tmp_path / file).read_bytes()))
    with pytest.raises(UnperturbError, match=message):
        purifier(tmp_path)


def test_the_hash_covers_the_levels(quick, tmp_path):
    quick(levels=4)
    before, config = purifier(tmp_path / "out").spec, tmp_path / "out/config.json"
    changed = json.loads(config.read_text())
    changed["settings"]["levels"] = 5
    config.write_text(json.dumps(changed))
    with pytest.raises(UnperturbError, match="other weights"):
        purifier(before)


def test_the_command_takes_unlabelled_files_and_names_a_broken_one(cli, folder, tiny):
    (folder / "labels.csv").unlink()
    (folder / "broken.png").write_text("no")
    code, out, err = cli("train", "purifier", folder, "--model", tiny, "--steps", 4, "-o", "mine")
    assert (
        code == 1
        and "broken.png" in err
        and "classifier's own" in err
        and "--defense ./mine" in out
    )
    assert cli("purify", folder / "0.png", "-o", "clean", "--defense", "mine")[0] == 0
    code, _, err = cli("classify", folder, "--model", "mine")
    assert code == 2 and "it is a purifier" in err
