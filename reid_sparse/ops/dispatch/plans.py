"""Runs jobs. A call is checked, given a backend and planned once; later calls like it only look the plan up."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor

from reid_sparse.ops import gpu
from reid_sparse.ops.dispatch.choice import choose
from reid_sparse.ops.jobs import Job, Launcher, Plan, Tensors

Cached = TypeVar("Cached")

_MAX_PLANS = 1024

_plans: dict[Hashable, Any] = {}
_recordings: list[list[str]] = []


def forget() -> None:
    """Drops every plan."""
    _plans.clear()


@contextmanager
def recording_backends() -> Iterator[list[str]]:
    """Gives a list, to which the name of the chosen backend is added for each kind of job that runs in the context."""
    forget()
    _recordings.append([])
    try:
        yield _recordings[-1]
    finally:
        _recordings.pop()


def launcher_for(job: Job, backend: str, operands: Tensors, masks: Tensors) -> Launcher:
    """Chooses the backend for a job whose operands are checked."""
    name, launcher = choose(job, backend, operands, masks)
    for recording in _recordings:
        recording.append(name)
    return launcher


def cached(key: list[Hashable], tensors: Tensors, make: Callable[..., Cached], *arguments: Any) -> Cached:
    """Returns make(*arguments), or what that gave before for this key and tensors like these."""
    for tensor in tensors:
        key += tensor.shape, tensor.stride(), tensor.dtype, tensor.device
    frozen = tuple(key)
    try:
        return _plans[frozen]
    except KeyError:
        pass
    if len(_plans) >= _MAX_PLANS:
        forget()
    plan = make(*arguments)
    _plans[frozen] = plan
    return plan


def _contiguous(masks: Tensors) -> list[Tensor]:
    return [mask.contiguous() for mask in masks]


def _make_plan(job: Job, backend: str, operands: Tensors, masks: Tensors) -> Plan:
    job.check(operands, masks)
    if not all(operand.numel() for operand in operands[:3]):  # any others have their sizes, or are not read
        return lambda operands, masks: job.zeros(operands)
    if not all(mask.is_contiguous() for mask in masks):
        plan = _make_plan(job, backend, operands, _contiguous(masks))
        return lambda operands, masks: plan(operands, _contiguous(masks))
    return job.plan(launcher_for(job, backend, operands, masks), operands, masks)


def run_job(job: Job, backend: str, operands: Tensors, masks: Tensors) -> list[Tensor]:
    """Does the job on the named backend, or on the one that "auto" picks. Returns its results."""
    first = operands[0]
    key: list[Hashable] = [job, backend]
    if first.is_cuda or backend == "triton":  # whose interpreter runs on the CPU
        if first.is_cuda and first.get_device() != torch.cuda.current_device():
            with torch.cuda.device_of(first):
                return run_job(job, backend, operands, masks)
        if gpu.is_capturing(first):  # a graph may be best served by another backend
            return _make_plan(job, backend, operands, masks)(operands, masks)
        key += gpu.tf32_allowed(), torch.are_deterministic_algorithms_enabled()
    return cached(key, (*operands, *masks), _make_plan, job, backend, operands, masks)(operands, masks)
