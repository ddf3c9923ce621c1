import ast
import re
import subprocess
import sys
from pathlib import Path

import reid_sparse

ROOT = Path(reid_sparse.__file__).parent
LAYER_ALONE = Path(__file__).with_name("layer_alone.py")
PLUMBING = {"devices", "errors", "files", "precision", "processes", "setting", "tables"}
# What each part may import, besides what those may.
MAY_IMPORT = {
    **{part: set() for part in PLUMBING},
    "ops": set(),
    "tucker": {"ops"},
    "data": set(),
    "model": {"tucker"},
    "retrieval": set(),
    "inference": {"data", "model", "retrieval"},
    "video": {"inference"},
    "training": {"inference"},
    "report": {"inference"},
    "studies": {"training", "report"},
    "cli": {"studies", "video"},
    "train": {"cli"},
    "__init__": {"inference"},
}


def allowed(part):
    return {part}.union(*map(allowed, MAY_IMPORT[part]))


def is_of_a_part(name):
    """Every part may import the file of torch's private names."""
    return name.startswith("reid_sparse.") and not name.startswith("reid_sparse.ops.torch_internals")


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [prefix + alias.name for alias in node.names]
            yield from (name.split(".")[1] for name in names if is_of_a_part(name))


def loaded_by(code):
    output = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    return set(output.split())


def test_imports_go_one_way():
    for path in ROOT.rglob("*.py"):
        part = path.relative_to(ROOT).parts[0].removesuffix(".py")
        assert set(imported_parts(path)) <= allowed(part) | PLUMBING, path


def test_the_layers_need_nothing_but_torch_and_numpy():
    """As after `pip install --no-deps`. torch's own imports, some of which it makes only on use, do not count."""
    use_torch = "import numpy, torch; torch.optim.Adam([torch.ones(1)]); torch.ones(1, device='meta').add(1)"
    modules = loaded_by(f"{use_torch}; import runpy; runpy.run_path({str(LAYER_ALONE)!r})")
    assert "_reid_sparse_C" in modules
    packages = {name.partition(".")[0] for name in modules - loaded_by(use_torch)}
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
