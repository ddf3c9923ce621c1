"""The five pieces. The steps in `together` run side by side; a step that times something has the GPU to itself."""

import sys
from functools import partial

from gpu_check import background, tests
from gpu_check.steps import Runner
from gpu_check.training import DEFAULT, LONG, LONG_LARGE, TRAININGS, measure_pace, python_module, train_in_time
from gpu_check.workspace import DETECTOR, MARKET, TRANSFER, Workspace

MINUTES = {1: 4, 2: 4, 3: 5, 4: 8, 5: 5}

_TILES_START_SECONDS = 30  # for the sweep to start, and to finish its last candidate


def _benchmark(workspace: Workspace, module: str, *flags: object) -> list[object]:
    return [sys.executable, "-m", f"benchmarks.{module}", "--device", workspace.device, *flags]


def _shapes(workspace: Workspace, *flags: object) -> list[object]:
    small = ["--small", "--no-compile"] if workspace.is_rehearsal else []
    return _benchmark(workspace, "op.gpu_shapes", *small, *flags)


def _speedup(workspace: Workspace, *flags: object) -> list[object]:
    small = ["--batch", 8, "--ranks", 16, 16, 16, "--no-compile"] if workspace.is_rehearsal else []
    return _benchmark(workspace, "speedup", "--precision", "float32", "bfloat16", *small, *flags)


def build_and_test(runner: Runner) -> None:
    """Tests the kernels. Beside that it times `default`, and fills the compilers' caches for it and for piece 2."""
    workspace = runner.workspace
    runner.together(
        partial(runner.run, "info", [sys.executable, "-m", "gpu_check.command", "info"], 120),
        *(partial(tests.test_kernels, runner, backend) for backend in tests.KERNELS),
        partial(tests.test_choice, runner),
        partial(measure_pace, runner, DEFAULT, DEFAULT.max_epochs(workspace), without_kernels=True),  # not tested yet
        partial(runner.run, "warm-shapes", _shapes(workspace, "--seconds", 0), 240),
        partial(runner.run, "warm-speedup", _speedup(workspace, "--seconds", 0), 240),
    )


def time_kernels(runner: Runner) -> None:
    """Times shapes A, B and C and the paper's table, and gives the rest of the time to the sweep of Triton's tiles."""
    workspace = runner.workspace
    timing = "--seconds", 0 if workspace.is_rehearsal else 0.5
    shapes = _shapes(workspace, *timing, "--json", workspace.part("shapes"))
    has_passed = runner.run("shapes", shapes, 100)
    sound = tests.passing_kernels(runner)
    if not has_passed and len(sound) < len(tests.KERNELS):  # one kernel's bad access fails all that follows it
        runner.run("shapes-sound", [*shapes, "--backends", "matmul", *sound], 60)
    runner.run("speedup", _speedup(workspace, *timing, "--json", workspace.part("speedup")), 75)

    budget = max(1, int(runner.seconds_left) - _TILES_START_SECONDS)
    size = ["--small", "--seconds", 0] if workspace.is_rehearsal else []
    tiles = _benchmark(workspace, "op.tiles", *size, "--budget", budget, "--json", workspace.part("tiles"))
    runner.run("tiles", tiles, runner.seconds_left)


def start_default(runner: Runner, training_minutes: float) -> None:
    """Starts `default`, and runs the other tests beside it. Then it waits, since a later piece counts on this time."""
    background.start(runner, 60 * training_minutes)
    tests.test_the_rest(runner)
    background.wait(runner)


def train_and_sanitize(runner: Runner) -> None:
    """Trains `long` at two sizes, and runs the sanitizers. Then it waits for `default`."""
    runner.together(
        partial(train_in_time, runner, LONG),
        partial(train_in_time, runner, LONG_LARGE),
        partial(tests.sanitize, runner, "memcheck", "cuda"),
        partial(tests.sanitize, runner, "memcheck", "triton"),
        partial(tests.sanitize, runner, "racecheck", "cuda"),
    )
    background.wait(runner)


def _evaluate(runner: Runner, part: str, run: str, archive: str, *flags: str) -> None:
    workspace = runner.workspace
    name = f"{part}-{run}"
    command = [*python_module(runner, "gpu_check.command"), "evaluate", workspace.model(run), *flags]
    data = "--data", workspace.dataset(archive), "--device", workspace.device
    runner.run(name, [*command, *data, "--json", workspace.part(name), "--overwrite"], 90)


def score(runner: Runner) -> None:
    """Scores the finished runs on both sets, and times `Extractor` and the detector."""
    workspace = runner.workspace
    background.wait(runner, background.OVERRUN_SECONDS)
    finished = []
    for training in TRAININGS:
        if workspace.model(training.name).exists():
            finished.append(training.name)
        else:
            runner.note(f"scores-{training.name}", "not run: the training did not finish")
    runner.together(
        *(partial(_evaluate, runner, "scores", run, MARKET, "--rerank", "--streams") for run in finished),
        *(partial(_evaluate, runner, "transfer", run, TRANSFER, "--no-attributes") for run in finished),
    )
    rates = [*python_module(runner, "gpu_check.rates"), *map(workspace.model, finished)]
    small = ["--small"] if workspace.is_rehearsal else []
    flags = "--detector", workspace.inputs / DETECTOR, "--device", workspace.device, "--json", workspace.part("rates")
    runner.run("rates", [*rates, *small, *flags], 120)


def run_piece(runner: Runner, number: int, training_minutes: float) -> None:
    """Runs a piece's steps. An exception counts as a failed step, so that the results so far still come back."""
    pieces = {
        1: partial(build_and_test, runner),
        2: partial(time_kernels, runner),
        3: partial(start_default, runner, training_minutes),
        4: partial(train_and_sanitize, runner),
        5: partial(score, runner),
    }
    runner.together(pieces[number])
