import ast
import re
import subprocess
import sys
from importlib import import_module
from inspect import ismodule
from pathlib import Path

import reid_sparse

ROOT = Path(reid_sparse.__file__).parent
LAYER_ALONE = Path(__file__).with_name("layer_alone.py")
PLUMBING = {"allocator", "devices", "errors", "extras", "files", "hub", "onnx_runtime"}
PLUMBING |= {"precision", "processes", "setting", "tables", "times"}
# What each part may import, besides what those may.
MAY_IMPORT = {
    **{part: set() for part in PLUMBING},
    "workers": set(),
    "ops": set(),
    "tucker": {"ops"},
    "data": set(),
    "model": {"tucker"},
    "retrieval": set(),
    "embedding": {"data", "model", "retrieval"},
    "evaluation": {"embedding"},
    "index": {"data", "retrieval"},
    "migrations": {"index"},
    "search": {"index", "embedding"},
    "inference": {"search"},
    "labelling": {"search"},
    "tracking": {"embedding", "workers"},
    "video": {"tracking", "search"},
    "training": {"evaluation"},
    "report": {"evaluation", "search"},
    "studies": {"training", "report"},
    "web": {"video", "report"},
    "cli": {"studies", "web", "inference", "labelling"},
    "train": {"cli"},
    "__init__": {"inference"},
}
# The files that open a stored file. No other may know that there are older formats.
OPENERS = {
    "model/file.py",
    "search/folder.py",
    "training/engine/checkpoint.py",
    "training/config.py",
    "training/resuming.py",
    "training/run_folder.py",
    "video/recording_resolver.py",
    "video/tracking_settings.py",
}
# Folders of small tools, which others take file by file so that no more is loaded than they use.
OPEN_FOLDERS = {"cli", "data", "ops", "training", "tucker"}
SOURCES = {path.relative_to(ROOT).as_posix(): path.read_text() for path in ROOT.rglob("*.py")}


def allowed(part):
    return {part}.union(*map(allowed, MAY_IMPORT[part]))


def part_of(file):
    return file.split("/")[0].removesuffix(".py")


def imports_of(file):
    """Yields the dotted name of all that the file imports."""
    for node in ast.walk(ast.parse(SOURCES[file])):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{file} has a relative import"
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


def imports_of_other_parts(file):
    """Yields each name as a list, without the package's. Every part may import the file of torch's private names."""
    for name in imports_of(file):
        package, *rest = name.split(".")
        if package == "reid_sparse" and rest[0] != part_of(file) and rest[:2] != ["ops", "torch_internals"]:
            yield rest


def loaded_by(code, after="pass"):
    """Returns the modules that `code` loads in a new Python, which has run `after` first."""
    script = f"import sys; {after}; before = set(sys.modules); {code}; print(*sys.modules.keys() - before)"
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    return set(output.split())


def test_imports_go_one_way():
    for file in SOURCES:
        imported = {name[0] for name in imports_of_other_parts(file)}
        assert imported - {"migrations"} <= allowed(part_of(file)) | PLUMBING, file


def test_migrations_are_called_only_where_a_file_is_opened():
    callers = {file for file in SOURCES if any(name[0] == "migrations" for name in imports_of_other_parts(file))}
    assert callers == OPENERS


def test_a_folder_is_used_through_its_init():
    for file in SOURCES:
        for part, *inner in imports_of_other_parts(file):
            if inner and part not in OPEN_FOLDERS | PLUMBING:
                name = getattr(import_module(f"reid_sparse.{part}"), inner[0], None)
                assert len(inner) == 1 and name is not None and not ismodule(name), f"{file}: {part}.{inner}"


def test_only_the_index_knows_sql_slots_and_rows():
    assert {part_of(file) for file in SOURCES if "sqlite3" in imports_of(file)} == {"index"}
    inner_words = re.compile(r"\bSELECT\b|\.transaction\(|\.slots\b|\bmake_rows\b")
    assert {part_of(file) for file, text in SOURCES.items() if inner_words.search(text)} == {"index", "migrations"}


def test_the_layers_need_nothing_but_torch_and_numpy():
    """As after `pip install --no-deps`. torch's own imports, some of which it makes only on use, do not count."""
    use_torch = "import numpy, torch; torch.optim.Adam([torch.ones(1)]); torch.ones(1, device='meta').add(1)"
    modules = loaded_by(f"import runpy; runpy.run_path({str(LAYER_ALONE)!r})", after=use_torch)
    assert "_reid_sparse_C" in modules
    packages = {name.partition(".")[0] for name in modules}
    assert packages - sys.stdlib_module_names <= {"_reid_sparse_C", "reid_sparse", "torch", "numpy"}
    parts = {name.split(".")[1] for name in modules if name.startswith("reid_sparse.")}
    assert parts <= {"errors", "ops", "tucker"}


def test_an_eager_layer_does_not_load_the_compiler():
    step = "Bilinear(5, 6, 7)(torch.ones(4, 1, 5), torch.ones(4, 6)).sum().backward()"
    modules = loaded_by(f"import torch; from reid_sparse import Bilinear; {step}")
    assert not modules & {"torch._dynamo", "sympy", "triton"}


def test_private_names_of_torch_stand_in_one_file():
    private = re.compile(r"\b(torch|forward_ad)(\.\w+)*\._[A-Za-z]|from torch\S* import _")
    assert [path.name for path in ROOT.rglob("*.py") if private.search(path.read_text())] == ["torch_internals.py"]


def test_the_command_line_starts_without_torch():
    assert "torch" not in loaded_by("import reid_sparse.cli.main")
