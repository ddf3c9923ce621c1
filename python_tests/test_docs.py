"""The docs' Python runs. Their commands parse, and those on the demo's run also run. Their links lead somewhere."""

import re
import shlex
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import make_reference
import pytest

from reid_sparse.cli.main import main, make_parser
from reid_sparse.data.demo import generate_demo
from reid_sparse.model.backbones import BACKBONES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    script = "".join(blocks(page, "bash")).replace("\\\n", "")
    return re.findall(r"(?:^reid-sparse |-m reid_sparse\.)(.*)", script, re.MULTILINE)


class StandInTracker:
    """Calls its model as boxmot 25 does. boxmot itself is under the AGPL, so it is not installed for the tests."""

    def __init__(self, reid_model):
        self.reid_model = reid_model

    def update(self, detections, frame):
        return self.reid_model.get_features(detections[:, :4], frame)


@pytest.fixture(scope="module")
def demo_data(tmp_path_factory):
    """With the demo's file names, and fewer test identities."""
    generate_demo(folder := tmp_path_factory.mktemp("demo-data"), test_identities=6)
    return folder


@pytest.mark.parametrize(
    "page", [page for page in PAGES if commands(page) or blocks(page, "python")], ids=lambda page: page.name
)
def test_the_code_runs(page, demo_data, tiny_run, tmp_path, monkeypatch, has_video_extra):
    if any(line.startswith("clips") for line in commands(page)) and not has_video_extra:
        pytest.skip("needs the extra `video`")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "boxmot", SimpleNamespace(BotSort=StandInTracker))
    monkeypatch.setitem(BACKBONES, "patches", BACKBONES["resnet18"])  # a page registers it; this takes it out again
    (shutil.copytree(tiny_run[1], tmp_path / "runs/demo") / "demo-data").symlink_to(demo_data)
    for line in commands(page):
        words = shlex.split(line, comments=True)
        make_parser().parse_args(words)
        is_on_the_demo = words[0] in ("search", "settings") or any(word.startswith("runs/demo") for word in words)
        if is_on_the_demo and "STRANGERS" not in words:
            assert main(words) == 0, line
    namespace = {}
    for code in blocks(page, "python"):
        exec(code, namespace)
    if page.name == "inference.md":
        assert namespace["tracks"].shape == (1, 6)  # a flat embedding of the tiny run


@pytest.mark.parametrize("page", make_reference.PAGES, ids=lambda page: page.name)
def test_the_reference_is_that_of_the_code(page):
    assert page.read_text() == make_reference.current_text(page), "run docs/make_reference.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
