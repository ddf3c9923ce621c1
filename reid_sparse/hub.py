"""Downloads from the Hugging Face hub."""

from pathlib import Path

# The commits that the defaults were measured with. A repository's owner can change its main branch at any time.
_REVISIONS = {
    "facebook/detr-resnet-50": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    "timm/resnet18.tv_in1k": "bbd144b3e5565108aad885f145491d11bc6ce807",
    "timm/resnet50.tv_in1k": "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
    "timm/vit_small_patch14_dinov2.lvd142m": "4610ca143709d58a633b6397a74412c2c3842454",
}


def download(repository: str, file: str) -> Path:
    """Returns a repository's file, from the hub or its local cache. The repository of a default is pinned."""
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, file, revision=_REVISIONS.get(repository)))
