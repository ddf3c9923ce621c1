"""Two processes that each take half of a batch train a layer as one process does."""

import copy
import os

import torch
from torch import distributed
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

from reid_sparse import Bilinear, SparseTuckerFusion
from reid_sparse.tucker import SparsitySchedule

STEPS = 6


def train(model, layer, make_optimizer, rows):
    generator = torch.Generator().manual_seed(0)
    optimizer = make_optimizer(model.parameters(), lr=0.01)
    schedule = SparsitySchedule(layer, 0.3, STEPS) if isinstance(layer, SparseTuckerFusion) else None
    for step in range(STEPS):
        f = torch.randn(8, 3, 12, generator=generator)
        g = torch.randn(8, 3 if step % 2 else 1, 10, generator=generator)
        optimizer.zero_grad()
        model(f[rows], g[rows]).sub(1).square().mean().backward()
        optimizer.step()
        if schedule:
            schedule.step(optimizer)
    if schedule:
        layer.prune(0.5)
    return get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))


def compare(rank, folder):
    torch.set_num_threads(1)  # a fork does not have its parent's threads
    distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    torch.manual_seed(0)
    for start in (Bilinear(12, 10, 9), SparseTuckerFusion((12, 10), 9, (7, 6, 5), normalize=False, bias=True)):
        for make_optimizer in (torch.optim.Adam, torch.optim.SGD):
            layer = copy.deepcopy(start)
            expected = train(layer, layer, make_optimizer, slice(None))
            for wrap in (DistributedDataParallel, lambda module: fully_shard(module, mesh=mesh)):
                layer = copy.deepcopy(start)
                found = train(wrap(layer), layer, make_optimizer, slice(rank, None, 2))
                torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)
    distributed.barrier()
    os._exit(0)  # a thread of gloo that is still freeing a tensor aborts an interpreter that is shutting down


def test_ddp_and_fsdp(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    # A fork need not import torch again. But beside a GPU, autograd does not work in one.
    start_method = "spawn" if torch.cuda.is_available() else "fork"
    torch.multiprocessing.start_processes(compare, (tmp_path,), nprocs=2, start_method=start_method)
