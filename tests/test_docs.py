import re
import shlex
import shutil
from pathlib import Path

import pytest

import unperturb
from unperturb.attacks import ATTACKS
from unperturb.defenses import DEFENSES

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
# The pages' commands are run as written, but with a small model and little time.
SHORTER = {"train": ["--steps", "2"], "evaluate": ["--attack", "fgsm", "--threat", "unaware"]}


def blocks(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.S))


def commands(page):
    lines = (shlex.split(line, comments=True) for line in blocks(page, "sh").splitlines())
    return [words[1:] for words in lines if words[:1] == ["unperturb"] and words[1] != "serve"]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_the_python_examples_run(page, folder, tiny, monkeypatch):
    load = unperturb.load_classifier
    monkeypatch.setattr(unperturb, "load_classifier", lambda n: load(tiny if "/" in n else n))
    monkeypatch.chdir(folder.parent)
    exec(blocks(page, "python"), {})


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_the_commands_run(page, cli, folder, tiny):
    for name in "attacked-photos", "labelled-photos", "incoming", "held-out":
        shutil.copytree(folder, name)
    shutil.copytree(tiny, "my-model")
    for words in commands(page):
        if words[:2] == ["train", "classifier"]:
            shutil.rmtree("my-model")
        elif "--model" not in words:
            words += ["--model", tiny]
        code, out, errors = cli(*words, *SHORTER.get(words[0], []))
        assert out and code == 0, errors


def test_the_methods_page_names_every_method():
    assert [name for name in DEFENSES | ATTACKS if f"`{name}`" not in PAGES["methods.md"]] == []


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    here = ROOT if page == "README.md" else ROOT / "docs"
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = here / (target or page)
        assert path.exists()
        headings = re.findall(r"^#+ (.*)", PAGES.get(path.name, ""), re.M)
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
        ]
