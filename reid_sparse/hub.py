"""Downloads from the Hugging Face hub, and loads with `transformers`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from reid_sparse.errors import InputError

OFFLINE_OPTIONS = {"local_files_only": True, "trust_remote_code": False}  # for `from_pretrained`

# The commits that the defaults were measured with. A repository's owner can change its main branch at any time.
_REVISIONS = {
    "facebook/detr-resnet-50": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    "google/siglip2-base-patch16-224": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    "timm/resnet18.tv_in1k": "bbd144b3e5565108aad885f145491d11bc6ce807",
    "timm/resnet50.tv_in1k": "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
    "timm/vit_small_patch14_dinov2.lvd142m": "4610ca143709d58a633b6397a74412c2c3842454",
}


def download(repository: str, file: str) -> Path:
    """Returns a repository's file, from the hub or its local cache. The repository of a default is pinned."""
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, file, revision=_REVISIONS.get(repository)))


def local_folder(name: str, files: Sequence[str], role: str, advice: str = "") -> Path:
    """Returns the folder of a model's files: `name` itself, or the cache of that repository, filled if need be.

    `role` is what the user knows the model as, and also the option that names it. `advice` ends the error.
    """
    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder
    try:
        paths = [download(name, file) for file in files]
    except Exception as error:  # the hub's errors have no common base
        raise InputError(
            f"cannot download the {role} {name} ({type(error).__name__}). It needs {', '.join(files)}; "
            f"fetch them elsewhere and give their folder as --{role}{advice}"
        ) from error
    return paths[0].parent


@contextmanager
def loading_quietly(transformers: ModuleType, description: str) -> Iterator[None]:
    """Keeps `transformers` from listing unused tensors at length, and turns its errors into one line."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except Exception as error:  # the loaders' errors have no common base
        reason, _, _ = str(error).partition("\n")
        raise InputError(f"cannot load {description}: {reason}") from error
    finally:
        transformers.logging.set_verbosity(verbosity)
