"""Say which backends were built, and which will be used."""

import argparse
from importlib.metadata import version


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(args: argparse.Namespace) -> None:
    import torch

    from reid_sparse.ops import describe_backends, describe_choice

    print(f"reid_sparse {version('reid_sparse')}, torch {torch.__version__}\n\nBackends")
    for backend, state in describe_backends().items():
        print(f"  {backend:<11}{state}")
    print('\nbackend="auto" uses')
    devices = {"cpu": "the CPU"}
    devices |= {f"cuda:{n}": f"cuda:{n} ({torch.cuda.get_device_name(n)})" for n in range(torch.cuda.device_count())}
    for device, name in devices.items():
        print(f"  on {name}: {describe_choice('auto', torch.device(device))}")
