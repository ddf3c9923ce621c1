"""Real processes that start quickly: they are forked from one server, which has imported the large libraries."""

import multiprocessing
import os
import socket
import sys
from multiprocessing import forkserver

import pytest
import torch


def fork_server():
    """Starts the server, and returns its context. A fork of the tests' own process could inherit a held lock."""
    forkserver.set_forkserver_preload(["python_tests.fork_server_imports"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
        forkserver.ensure_running()
    return multiprocessing.get_context("forkserver")


def _start(function, arguments, environment, folder):
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    torch.set_num_threads(1)
    raise SystemExit(function(*arguments))


def start_forked(function, *arguments, **variables):
    """Starts a process that calls the function, in this one's folder and environment plus `variables`. Returns it."""
    start_arguments = function, arguments, os.environ | variables, os.path.realpath(".")
    process = fork_server().Process(target=_start, args=start_arguments)
    process.start()
    return process


def run_forked(function, *arguments, processes=1):
    """Calls the function in each process, with the variables that torchrun would set. Returns their exit codes."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        _, port = server.getsockname()
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo"}
    shared |= {"WORLD_SIZE": processes, "LOCAL_WORLD_SIZE": processes}
    children = []
    for rank in range(processes):
        variables = {name: str(value) for name, value in (shared | {"RANK": rank, "LOCAL_RANK": rank}).items()}
        children.append(start_forked(function, *arguments, **variables))
    for child in children:
        child.join(timeout=240)
        child.kill()
    return [child.exitcode for child in children]
