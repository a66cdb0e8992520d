import gzip
import struct

import numpy as np
import pytest
import torch
from PIL import Image

from unperturb import UnperturbError, load_classifier, load_dataset
from unperturb.labels import Classes, read_labels, write_labels

CLASSES = Classes(
    ["tench, Tinca tinca", "sea lion", "crane", "crane, derrick"], ["n1", "n2", "n3", "n4"]
)
EXPECTED = {"a.png": 1, "dir/b é.png": 0}


@pytest.mark.parametrize(
    "text",
    [
        "file,label\na.png,1\ndir/b é.png,0",
        "\ufeffFile;LABEL\r\na.png;1\r\n;\r\n\r\ndir\\b é.png;0\r\n",
        "sep=;\nMy photos, 2027;;\n\nlabel;note;file;\n1,0;x;a.png;\n0;;./dir/b é.png;\n",
        'file\tlabel\r a.png \t Sea_Lion\r"dir/b é.png"\ttinca tinca\r',
        ',filename,class\n0,a.png,n2\n1,dir/b é.png,"tench, Tinca tinca"\n',
        "file, label\na.png, 1.0\nfile, label\na.png, 01\ndir/b é.png, Tench\n",
    ],
)
def test_labels_as_people_save_them_read_like_clean_ones(tmp_path, text):
    (path := tmp_path / "labels.csv").write_bytes(text.encode())
    assert read_labels(path, CLASSES) == EXPECTED


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("file,label\né.png,1".encode("cp1252"), "CSV UTF-8"),
        ("file,label\na.png,1".encode("utf-16"), "CSV UTF-8"),
        (b"a.png,1", "no heading"),
        (b"file,label\n\na.png,", "line 3.*no label"),
        (b"file,label\na.png,crane", "could be class 2"),
        (b"file,label\na.png,sea loin", "did you mean 'sea lion'"),
        (b"file,label\na.png,4", "only 0 to 3"),
        (b"file,label\na.png,-1", "not one of"),
        (b"file,label\na.png,1.5", "not one of"),
        (b"file,label\na.png,1\na.png,0", "another label"),
        (b"file,label\na,b.png,1", "more cells"),
        (b'file,label,note\na.png,1,"open\nb.png,0,x', "quote"),
    ],
)
def test_labels_that_cannot_be_read_get_their_cause_named(tmp_path, content, cause):
    (path := tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(UnperturbError, match=cause):
        read_labels(path, CLASSES)


def test_written_labels_read_back_and_hold_no_formula(tmp_path):
    rows = {"=1+1.png": 1, 'a,"b".png': 2, "é;x.png": 3, "@a.png": 0, " a.png": 1}
    write_labels(path := tmp_path / "labels.csv", rows.items())
    assert read_labels(path, CLASSES) == rows
    assert not any(line[0] in "=+-@" for line in path.read_text().splitlines())


def class_folders(root, *names):
    for name in names:
        (root / name).mkdir()
        for file in "a.png", "b.JPG", "._a.png":
            Image.new("RGB", (9, 5)).save(root / name / file)
    return root


def test_class_folders_are_matched_not_counted(tmp_path, resnet):
    root = class_folders(tmp_path, "n03417042", "golden_retriever", "7", ".ipynb_checkpoints")
    assert [e.label for e in load_dataset(root, resnet).examples] == [7, 207, 569] * 2


def test_a_folder_that_matches_no_class_is_refused(tmp_path, tiny):
    with pytest.raises(UnperturbError, match=r"cats.*did you mean 'cat'"):
        load_dataset(class_folders(tmp_path, "cats"), load_classifier(tiny))


def test_npz_and_idx_hold_the_same_images(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(5, 6, 7), dtype=np.uint8)
    labels = np.arange(5, dtype=np.uint8)
    np.savez(tmp_path / "a.npz", images=images[..., None], labels=labels)
    content = struct.pack(">4I", 0x803, 5, 6, 7) + images.tobytes()
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(content))
    (tmp_path / "t10k-labels.idx1-ubyte").write_bytes(
        struct.pack(">2I", 0x801, 5) + labels.tobytes()
    )
    for source in tmp_path, tmp_path / "a.npz":
        x, y = load_dataset(source, skip=1, limit=3).tensors(torch.nn.Identity())
        assert torch.equal(x, torch.from_numpy(images[1:4, None]) / 255) and y.tolist() == [1, 2, 3]
    with pytest.raises(UnperturbError, match="train split"):
        load_dataset(tmp_path, split="train")
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(content[:-9]))
    with pytest.raises(UnperturbError, match="cut off"):
        load_dataset(tmp_path)


def test_a_named_set_comes_from_torchvisions_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.hub, "get_dir", lambda: str(tmp_path))
    (raw := tmp_path / "datasets/FashionMNIST/raw").mkdir(parents=True)
    for split, label in ("train", 3), ("t10k", 8):
        (raw / f"{split}-images-idx3-ubyte").write_bytes(
            struct.pack(">4I", 0x803, 1, 28, 28) + bytes(784)
        )
        (raw / f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2IB", 0x801, 1, label))
    assert [
        load_dataset("fashion-mnist", split=s).examples[0].label for s in ("train", "test")
    ] == [3, 8]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": np.zeros(3)}, "'images' and 'labels'"),
        ({"images": np.full((2, 4, 4, 3), 200.0), "labels": np.arange(2)}, "divide by 255"),
        ({"images": np.zeros((2, 4, 4, 3), np.uint8), "labels": np.eye(2)}, "2 class indices"),
        ({"images": np.array([{}]), "labels": np.arange(1)}, "numeric"),
    ],
)
def test_a_wrong_npz_gets_its_cause_named(tmp_path, arrays, cause):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(UnperturbError, match=cause):
        load_dataset(tmp_path / "a.npz")
