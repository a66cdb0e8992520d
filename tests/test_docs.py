import re
from pathlib import Path

import unperturb
from unperturb.attacks import ATTACKS
from unperturb.defenses import DEFENSES

DOCS = Path(__file__).parents[1] / "docs"


def test_the_python_page_runs(folder, tiny, monkeypatch):
    model = unperturb.load_classifier(tiny)
    monkeypatch.setattr(unperturb, "load_classifier", lambda name: model)
    monkeypatch.chdir(folder.parent)
    names = {}
    exec(
        "\n".join(re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text(), re.S)), names
    )
    assert names["written"].images == 12 and Path("results/report.html").exists()


def test_the_methods_page_names_every_method():
    page = (DOCS / "methods.md").read_text()
    assert [name for name in DEFENSES | ATTACKS if f"`{name}`" not in page] == []
