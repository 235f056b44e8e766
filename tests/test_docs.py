"""The examples in the README and the docs run, and their links resolve."""

import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from scnn import activations, models

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("results/**/README.md"))]
}


def extract_code(page, language):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE))


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", PAGES[page], re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=() if page == "README.md" else pytest.mark.slow)
        for page in PAGES
        if extract_code(page, "python")
    ],
)
def test_python_examples(page, tmp_path, monkeypatch, rng):
    if page == "docs/pytorch.md":
        pytest.importorskip("torch").manual_seed(0)
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    with mock.patch.dict(activations.NAMED), mock.patch.dict(models.FAMILIES):
        exec(extract_code(page, "python"), namespace)
    if "model.fit(" in extract_code(page, "python"):
        assert namespace["model"].optimizer.iterations.numpy() > 0
    if page == "README.md":
        assert set(namespace["comparison"].results["algebra"]) == {"real", "complex"}


@pytest.mark.slow
def test_shell_examples(tmp_path):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    script = extract_code("docs/command-line.md", "sh")
    result = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert "blank.npz[1]\t" in result.stdout and (tmp_path / "runs/first/model.tflite").exists()


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = ((ROOT / page).parent / target).resolve() if target else ROOT / page
        assert path.exists(), target
        if anchor:
            assert anchor in list_anchors(path.relative_to(ROOT.resolve()).as_posix()), f"{target}#{anchor}"
