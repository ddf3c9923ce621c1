"""The docs' Python runs. Their commands parse, and those on the demo also run. Their links lead somewhere."""

import re
import shlex
import shutil
import sys
from importlib.util import find_spec
from inspect import signature
from pathlib import Path
from types import SimpleNamespace

import make_reference
import pytest

from reid_sparse.cli.main import main, make_parser
from reid_sparse.data import load_dataset
from reid_sparse.data.demo import generate_demo
from reid_sparse.migrations import __main__ as migrations_command
from reid_sparse.model.backbones import BACKBONES
from reid_sparse.training import override, train

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]

CLIPS_COMMAND = ["clips", "runs/demo/clips"]
CLIP_FRAMES = 110  # the docs name the fifth person of a clip, and its tenth second


def blocks(page, *languages):
    return re.findall(rf"```(?:{'|'.join(languages)})\n(.*?)```", page.read_text(), re.DOTALL)


def shell_script(page):
    return "".join(blocks(page, "bash", "console")).replace("\\\n", "")


def commands(page):
    """Returns the words after `reid-sparse` or `-m reid_sparse.`, for each command of the page."""
    lines = re.findall(r"(?:\breid-sparse |-m reid_sparse\.)(.*)", shell_script(page))
    return [shlex.split(line, comments=True) for line in lines]


def is_on_the_demo(words):
    """A word in capitals stands for something of the reader's own, so such a command cannot run."""
    has_placeholder = any(re.fullmatch(r"[A-Z_]+", word) for word in words)
    needs_no_other_run = words[0] in ("search", "settings") or any(word.startswith("runs/demo") for word in words)
    return needs_no_other_run and not has_placeholder


def demo_commands(page):
    return [words for words in commands(page) if is_on_the_demo(words)]


def with_wildcards_expanded(words):
    """As a shell does it: a pattern that matches no file stays as it is."""
    expanded = []
    for word in words:
        files = sorted(Path().glob(word)) if "*" in word else []
        expanded += map(str, files or [word])
    return expanded


def for_each_page(pages):
    return pytest.mark.parametrize("page", list(pages), ids=lambda page: page.name)


class StandInTracker:
    """Calls its model as boxmot 25 does. boxmot itself is under the AGPL, so it is not installed for the tests."""

    def __init__(self, reid_model):
        self.reid_model = reid_model

    def update(self, detections, frame):
        return self.reid_model.get_features(detections[:, :4], frame)


@pytest.fixture(scope="module")
def demo_data(tmp_path_factory):
    """A small copy of the demo's data. Its first test person has the same number as in the demo, which the docs use."""
    folder = tmp_path_factory.mktemp("demo-data")
    number = generate_demo(folder, train_identities=12, test_identities=6).query[0].identity
    training_people_of_the_demo = signature(generate_demo).parameters["train_identities"].default
    number_in_the_demo = f"{training_people_of_the_demo + 1:04d}"
    for image in list(folder.glob(f"*/{number}_*")):
        image.rename(image.with_name(image.name.replace(number, number_in_the_demo)))
    (table,) = folder.glob("*.csv")
    table.write_text(table.read_text().replace(number, number_in_the_demo))
    return folder


@pytest.fixture(scope="module")
def demo_run(tmp_path_factory, demo_data, tiny_recipe):
    """The folder of a run whose network has few layers, since each one makes an export slower."""
    folder = tmp_path_factory.mktemp("run")
    recipe = override(tiny_recipe, {"last_stage": 0, "epochs": 1})
    train(load_dataset(demo_data), recipe, folder, device="cpu")
    return folder


@pytest.fixture(scope="module")
def demo_clips(tmp_path_factory, has_video_extra):
    """What the command `clips` writes, cut short. Several pages start with that command."""
    if not has_video_extra:
        pytest.skip("needs the extra `video`")
    from reid_sparse.video import demo

    film = demo.film
    folder = tmp_path_factory.mktemp("clips")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(demo, "film", lambda walks, camera, seconds: film(walks, camera, seconds[:CLIP_FRAMES]))
        assert main(["clips", str(folder)]) == 0
    return folder


@for_each_page(page for page in PAGES if commands(page))
def test_the_commands_parse(page, monkeypatch):
    monkeypatch.setattr(migrations_command, "write_split", lambda *paths: None)
    parser = make_parser()
    for words in commands(page):
        if words[0] == "migrations":
            monkeypatch.setattr(sys, "argv", words)
            migrations_command.main()
        else:
            parser.parse_args(words)


@for_each_page(page for page in PAGES if "python " in shell_script(page))
def test_the_scripts_that_commands_name_exist(page):
    for module in re.findall(r" -m (\S+)", shell_script(page)):
        assert find_spec(module), module
    for file in re.findall(r"python (\S+\.py)", shell_script(page)):
        assert (ROOT / file).is_file(), file


@for_each_page(page for page in PAGES if demo_commands(page) or blocks(page, "python"))
def test_the_code_runs(page, demo_data, demo_run, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "boxmot", SimpleNamespace(BotSort=StandInTracker))
    monkeypatch.setitem(BACKBONES, "patches", BACKBONES["resnet18"])  # a page registers it; this takes it out again
    run_folder = shutil.copytree(demo_run, tmp_path / "runs/demo")
    (run_folder / "demo-data").symlink_to(demo_data)
    for words in demo_commands(page):
        if words == CLIPS_COMMAND:
            shutil.copytree(request.getfixturevalue("demo_clips"), run_folder / "clips")
        else:
            assert main(with_wildcards_expanded(words)) == 0, shlex.join(words)
    namespace = {}
    for code in blocks(page, "python"):
        exec(code, namespace)
    if page.name == "inference.md":
        assert namespace["tracks"].shape == (1, 6)  # a flat embedding of the demo's run


@for_each_page(make_reference.PAGES)
def test_the_reference_is_that_of_the_code(page):
    assert page.read_text() == make_reference.current_text(page), "run docs/make_reference.py"


@for_each_page([*PAGES, ROOT / "CHANGELOG.md"])
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
