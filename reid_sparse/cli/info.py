"""Say which backends were built, and which will be used."""

import argparse
from importlib.metadata import version


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds nothing: the command has no arguments."""


def run(args: argparse.Namespace) -> None:
    import torch

    from reid_sparse.devices import gpu_problem
    from reid_sparse.ops import describe_backends, describe_choice

    print(f"reid_sparse {version('reid_sparse')}, torch {torch.__version__}\n\nBackends")
    for backend, state in describe_backends().items():
        print(f"  {backend:<11}{state}")
    print('\nbackend="auto" uses')
    print(f"  on the CPU: {describe_choice('auto', torch.device('cpu'))}")
    for index in range(max(1, torch.cuda.device_count())):
        if problem := gpu_problem(index):
            print(f"  cuda:{index} cannot be used: {problem}")
        else:
            choice = describe_choice("auto", torch.device("cuda", index))
            print(f"  on cuda:{index} ({torch.cuda.get_device_name(index)}): {choice}")
