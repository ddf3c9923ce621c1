import ast
import subprocess
import sys
from pathlib import Path

import reid_sparse

ROOT = Path(reid_sparse.__file__).parent
PLUMBING = {"devices", "errors", "files", "precision", "tables"}
# What each part may import, besides what those may.
MAY_IMPORT = {
    **{part: set() for part in PLUMBING},
    "ops": set(),
    "tucker": {"ops"},
    "data": set(),
    "model": {"tucker"},
    "retrieval": set(),
    "training": {"data", "model", "retrieval"},
    "inference": {"data", "model", "retrieval"},
    "report": {"data", "retrieval"},
    "studies": {"training", "inference", "report"},
    "cli": {"studies"},
    "train": {"cli"},
    "__init__": {"inference"},
}


def allowed(part):
    return {part}.union(*map(allowed, MAY_IMPORT[part]))


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [prefix + alias.name for alias in node.names]
            yield from (name.split(".")[1] for name in names if name.startswith("reid_sparse."))


def loaded_by(code):
    output = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    return set(output.split())


def test_imports_go_one_way():
    for path in ROOT.rglob("*.py"):
        part = path.relative_to(ROOT).parts[0].removesuffix(".py")
        assert set(imported_parts(path)) <= allowed(part) | PLUMBING, path


def test_the_op_loads_none_of_the_toolkit():
    modules = loaded_by(
        "import torch; from reid_sparse import core_product, SparseTuckerFusion;"
        "SparseTuckerFusion((4, 4), 3, (2, 2, 2))(torch.randn(2, 4), torch.randn(2, 4)).sum().backward()"
    )
    assert "_reid_sparse_C" in modules
    assert not modules & {"matplotlib", "torchvision", "scipy", "PIL", "safetensors", "huggingface_hub", "jinja2"}


def test_the_command_line_starts_without_torch():
    assert "torch" not in loaded_by("import reid_sparse.cli.main")
