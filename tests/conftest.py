import json
import os
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
from helpers import CLASS_NAMES, Linear, photos

import unperturb
from unperturb.cli import main
from unperturb.images import to_pil
from unperturb.pixels import to_bytes

DATA = Path(os.environ.get("UNPERTURB_DATA", Path(__file__).parents[2] / "shared" / "data"))


def pytest_sessionfinish(session):
    skipped = session.config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped")
    if skipped and os.environ.get("CI"):
        print("\nNo test may skip in CI.")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def data():
    if not DATA.is_dir():
        pytest.skip("needs the public data that docs/benchmarks.md lists: set UNPERTURB_DATA")
    return DATA


@pytest.fixture(scope="session")
def resnet(data):
    return unperturb.load_classifier()


@pytest.fixture
def linear():
    return Linear(classes=10)


@pytest.fixture(scope="session")
def digits(data):
    """A small network trained on MNIST, and test digits that it hasn't seen."""
    torch.manual_seed(0)
    nn = torch.nn
    model = nn.Sequential(
        nn.Conv2d(1, 8, 5, 2), nn.ReLU(), nn.Conv2d(8, 16, 3, 2), nn.ReLU(), nn.Flatten(),
        nn.Linear(400, 10),
    )  # fmt: skip
    images, labels = unperturb.load_dataset(data / "mnist-test.npz", limit=3100).tensors(model)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(150):
        batch = torch.randint(100, 3100, (64,))
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimizer.step()
    return model.eval().requires_grad_(False), images[:100], labels[:100]


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a small timm model that takes 32×32 images, with markup in a class name."""
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("model")
    network = timm.create_model("test_resnet", num_classes=len(CLASS_NAMES))
    images = photos(24)
    optimizer = torch.optim.Adam(network.parameters(), 0.003)
    for step in range(70):
        network.train(step < 40)  # The last steps use the statistics that it will be run with.
        optimizer.param_groups[0]["lr"] = 0.003 if step < 40 else 0.0005
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(2 * images - 1), torch.arange(24) % 4).backward()
        optimizer.step()
    safetensors.torch.save_file(network.state_dict(), folder / "model.safetensors")
    config = {"input_size": [3, 32, 32], "mean": [0.5] * 3, "std": [0.5] * 3, "crop_pct": 0.8}
    (folder / "config.json").write_text(
        json.dumps(
            {
                "architecture": "test_resnet",
                "num_classes": len(CLASS_NAMES),
                "label_names": CLASS_NAMES,
                "pretrained_cfg": config | {"first_conv": "conv1.0", "classifier": "fc"},
            }
        )
    )
    return folder


@pytest.fixture
def folder(tmp_path):
    """Twelve PNGs that `tiny` was trained on, with their labels.csv."""
    path = tmp_path / "photos"
    path.mkdir()
    for i, image in enumerate(photos(24)[:12]):
        to_pil(to_bytes(image)).save(path / f"{i}.png")
    (path / "labels.csv").write_text(
        "file,label\n" + "".join(f"{i}.png,{i % 4}\n" for i in range(12))
    )
    return path


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs the command line in this process, and gives its exit code, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return run
