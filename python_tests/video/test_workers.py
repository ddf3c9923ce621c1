import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from functools import partial

import loky
import psutil
import pytest
import torch

from python_tests.forked import fork_server
from reid_sparse.errors import InputError
from reid_sparse.inference import Gallery
from reid_sparse.tracking.detection.detection_call import DetectionCall
from reid_sparse.video import TrackingSettings, add_videos, opener
from reid_sparse.workers import Workers, pool

from . import tapes
from .scenes import Walk, pictures, write
from .test_commands import run

WALKS = [Walk((3, 7, 19, 22), (20, 140, 140, 280)), Walk((9, 14), (280, 40), top=110), Walk((26, 29), (90, 200))]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Two cameras, each with three segments."""
    folder = tmp_path_factory.mktemp("site")
    frames = list(pictures(30, WALKS))
    for start in (0, 10, 20):
        write(folder / f"door/20260501_2200{start:02}.mp4", frames[10 * start :][:100])
    shutil.copytree(folder / "door", folder / "hall")
    return folder


@pytest.fixture(scope="module")
def cluster():
    """Its workers are forks, which need not import torch again."""
    distributed = pytest.importorskip("distributed")
    dask = pytest.importorskip("dask")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        dask.config.set({"distributed.worker.multiprocessing-method": fork_server().get_start_method()}),
        distributed.LocalCluster(**options, memory_limit=None) as cluster,
    ):
        yield cluster.scheduler_address


@pytest.fixture
def forked_workers(monkeypatch):
    """Local workers are forks, which need not import torch again."""
    forking = partial(loky.ProcessPoolExecutor, context=fork_server())
    monkeypatch.setattr(loky, "ProcessPoolExecutor", forking)


@pytest.fixture(scope="module")
def index(tiny_run, tmp_path_factory):
    def index(videos, settings, **workers):
        gallery = Gallery(tmp_path_factory.mktemp("index"), tiny_run[1] / "model.safetensors", "cpu")
        add_videos(gallery, videos, settings, **workers)
        assert not gallery.info().not_covered
        hits = gallery.search(next(pictures(1)).crop((0, 0, 40, 100)), top=100).hits
        return [(hit.path, hit.track, hit.score, replace(hit.sighting, run="")) for hit in hits]

    return index


@pytest.fixture(scope="module")
def alone(index, site, finds_red):
    """The site's sightings, as this process finds them by itself."""
    return index([site], TrackingSettings(detector=finds_red), workers=1)


@pytest.mark.usefixtures("forked_workers")
@pytest.mark.parametrize("kind", ["processes", "cluster"])
def test_the_sightings_are_the_same_though_a_worker_is_killed(
    kind, alone, index, site, finds_red, request, tmp_path, monkeypatch
):
    settings = TrackingSettings(detector=finds_red)
    assert len(alone) == 2 * len(WALKS)
    send = Workers.send
    detection_calls = []

    marker = tmp_path / "killed"

    def die_once(call, models):
        try:
            marker.touch(exist_ok=False)
        except FileExistsError:
            return call(models)
        os.kill(os.getpid(), signal.SIGKILL)

    def send_a_deadly_call(workers, call):
        detection_calls.extend([call] if isinstance(call, DetectionCall) else [])
        return send(workers, partial(die_once, call) if len(detection_calls) == 3 else call)

    monkeypatch.setattr(Workers, "send", send_a_deadly_call)
    workers = {"workers": 2} if kind == "processes" else {"cluster": request.getfixturevalue("cluster")}
    assert index([site], settings, **workers) == alone
    assert marker.exists()


def test_a_new_python_can_do_the_work(index, site, finds_red, monkeypatch):
    """Unlike a fork, it has only what it is sent. One such process is enough to show that."""
    executor = loky.ProcessPoolExecutor
    monkeypatch.setattr(loky, "ProcessPoolExecutor", lambda count, **options: executor(1, **options))
    videos = [site / "door/20260501_220000.mp4"]
    settings = TrackingSettings(detector=finds_red)
    assert index(videos, settings, workers=2) == index(videos, settings, workers=1) != []


def test_a_folder_of_small_frames_starts_no_process(gallery, tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "_default_count", lambda device: 8)
    monkeypatch.setattr(loky, "ProcessPoolExecutor", lambda *_, **__: pytest.fail("it has started workers"))
    assert tapes.index(gallery, tapes.write(tmp_path / "door", 0), 0) == 6


def test_a_cluster_embeds_the_boxes_of_a_file(index, door, detected, cluster):
    assert index([door], detected, cluster=cluster) == index([door], detected, workers=1)


def test_track_gives_the_same_file_on_a_cluster(site, finds_red, model, cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(site / "door")
    track = "track", "20260501_220010.mp4", "--model", model, "--detector", finds_red, "--out"
    assert run(*track, tmp_path / "a.txt", "--workers", 1) == run(*track, tmp_path / "b.txt", "--cluster", cluster) == 0
    assert (tmp_path / "a.txt").read_text() == (tmp_path / "b.txt").read_text() != ""


def test_a_cluster_that_does_not_see_the_footage_is_refused(index, site, finds_red, cluster, monkeypatch):
    check = partial(opener._check_worker, [site / "elsewhere.mp4"], "")
    start = pool.Workers._start
    monkeypatch.setattr(
        pool.Workers, "_start", lambda workers: setattr(workers, "_make_check", lambda: check) or start(workers)
    )
    with pytest.raises(InputError, match=r"does not find .*elsewhere.mp4.* under the same paths"):
        index([site], TrackingSettings(detector=finds_red), cluster=cluster)


def test_a_wrong_address_leaves_no_index(door, model, finds_red, tmp_path, capsys):
    pytest.importorskip("distributed")
    words = "search", "index", tmp_path / "index", door, "--model", model, "--detector", finds_red
    assert run(*words, "--cluster", "nonsense://a") == 1
    assert "cannot reach a Dask scheduler" in capsys.readouterr().err and not (tmp_path / "index").exists()


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, "reid_sparse.workers.cluster", raising=False)
    with pytest.raises(RuntimeError, match=r"reid_sparse\[cluster\]"):
        Workers(cluster="tcp://127.0.0.1:1")


@pytest.mark.parametrize("choice", [(0, None), (1.5, None), (257, None), (2, "tcp://127.0.0.1:1"), (None, " ")])
def test_a_choice_of_workers_that_cannot_be_is_refused(choice):
    with pytest.raises(InputError, match=r"workers|address"):
        Workers(*choice)


@pytest.mark.usefixtures("forked_workers")
def test_a_call_that_kills_every_worker_is_given_up(monkeypatch):
    monkeypatch.setattr(pool, "_MAX_ATTEMPTS", 2)
    workers = Workers(2)
    threads = torch.get_num_threads()
    with workers.running(lambda: 1, torch.device("cpu")):
        with pytest.raises(pool.WorkerLostError):
            workers.submit(os._exit).result()
        assert workers.submit(str).result() == "1"
    assert torch.get_num_threads() == threads


def test_workers_end_with_a_killed_script_that_has_no_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(
        "import os, sys, torch\n"
        "from reid_sparse.workers import Workers\n"
        "workers = Workers(2)\n"
        "with workers.running(list, torch.device('cpu')):\n"
        "    print(workers.submit(lambda kit: os.getpid()).result(), flush=True)\n"
        "    sys.stdin.read()\n"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, tmp_path / "script.py"], **pipes) as script:
        worker = psutil.Process(int(script.stdout.readline()))
        assert worker.ppid() == script.pid
        script.kill()
        script.wait()
        assert script.stdout.read() == b""  # it returns once no worker holds the pipe
