import gc
import json
import os
import random
from dataclasses import asdict
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from reid_sparse.ops.backends import registry

if "PYTEST_XDIST_WORKER" in os.environ:  # each worker has one core
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it on import
torch.backends.cuda.matmul.fp32_precision = "ieee"
gc.set_threshold(50_000)  # compilers, interpreters and imports make millions of small objects

HAS_VIDEO_EXTRA = all(map(find_spec, ("av", "supervision", "trackers", "transformers")))
collect_ignore = [] if HAS_VIDEO_EXTRA else ["tracking", "video"]
collect_ignore += [] if HAS_VIDEO_EXTRA and all(map(find_spec, ("flask", "playwright", "waitress"))) else ["web"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


def pytest_terminal_summary(terminalreporter):
    if not HAS_VIDEO_EXTRA:
        terminalreporter.write_line("The tests of video are left out, since the extra `video` is not installed.")


@pytest.fixture(scope="session")
def has_video_extra():
    return HAS_VIDEO_EXTRA


@pytest.fixture(autouse=True, scope="module")
def quick_garbage_collection():
    """A collection does not walk all of torch."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def no_faults_of_other_tests(monkeypatch):
    """On a GPU, a backend that fails its check once is not used again in that process."""
    monkeypatch.setattr(registry, "_faults", {})


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["REID_SPARSE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True, scope="session")
def cpu_unless_named():
    """Many tests compare floats exactly, which a GPU's last bits would fail. A test that wants a GPU names it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("reid_sparse.devices.default_device", lambda: "cpu")
        yield


@pytest.fixture(scope="session")
def annotations():
    """Real label files, which may not be passed on with the project."""
    folder = Path(os.environ.get("REID_SPARSE_ANNOTATIONS", Path(__file__).parents[2] / "shared" / "annotations"))
    if not folder.is_dir():
        pytest.skip("no real annotation files; set REID_SPARSE_ANNOTATIONS")
    return folder


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory):
    from reid_sparse.data.demo import generate_demo

    return generate_demo(tmp_path_factory.mktemp("pedestrians"), train_identities=12, test_identities=6)


@pytest.fixture(scope="session")
def crowd(tmp_path_factory):
    """Enough people for a refit."""
    from reid_sparse.data.demo import generate_demo
    from reid_sparse.training.refit import MIN_PEOPLE

    return generate_demo(tmp_path_factory.mktemp("crowd"), train_identities=MIN_PEOPLE, test_identities=10)


@pytest.fixture(scope="session")
def tiny_recipe():
    from reid_sparse.training import RECIPES, override

    small = {"image_size": (32, 16), "last_stage": 2, "ranks": (16, 12, 8), "epochs": 4, "batch_identities": 8}
    return override(RECIPES["demo"], small, {"sparsity": (0.25, 0.5, 0.25), "bfloat16": False})


@pytest.fixture(scope="session")
def tiny_flags(tmp_path_factory, tiny_data, tiny_recipe):
    """The tiny dataset and recipe, as a command takes them."""
    config = tmp_path_factory.mktemp("recipe") / "recipe.json"
    config.write_text(json.dumps(asdict(tiny_recipe)))
    return ["--data", str(tiny_data.train[0].path.parents[1]), "--config", str(config), "--device", "cpu"]


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory, tiny_data, tiny_recipe):
    """A finished run, and its folder."""
    from reid_sparse.training import train

    out = tmp_path_factory.mktemp("run")
    return train(tiny_data, tiny_recipe, out, device="cpu"), out


@pytest.fixture(scope="session")
def label_table(tmp_path_factory, tiny_data):
    """A filled-in table, as `pretrain finetune` takes it."""
    table = tmp_path_factory.mktemp("labels") / "labels.csv"
    rows = [f"{sample.path},{('long', 'short')[sample.labels[3]]}\n" for sample in tiny_data.train[::2]]
    table.write_text("path,sleeves\n" + "".join(rows))
    return table


@pytest.fixture(scope="session")
def knowledge_graph(tmp_path_factory):
    """Five groups of six entities. Relation r leads from each entity to all of the r-th group after its own."""
    folder = tmp_path_factory.mktemp("graph")
    triples = product(range(30), range(1, 4), range(30))
    facts = [f"e{head}\tr{step}\te{tail}\n" for head, step, tail in triples if (head + step - tail) % 5 == 0]
    random.Random(0).shuffle(facts)
    for split, lines in {"valid": facts[:40], "test": facts[40:80], "train": facts[80:]}.items():
        (folder / f"{split}.txt").write_text("".join(lines))
    return folder


@pytest.fixture
def market_folder(tmp_path, tiny_data):
    """The tiny dataset under Market-1501's folder and file names, with no attribute file."""
    root = tmp_path / "market"
    for name, split in zip(("bounding_box_train", "query", "bounding_box_test"), tiny_data.splits, strict=True):
        (root / name).mkdir(parents=True)
        for n, sample in enumerate(split):
            (root / name / f"{sample.identity}_c{sample.camera}s1_{n:06d}_00.jpg").write_bytes(sample.path.read_bytes())
    return root
