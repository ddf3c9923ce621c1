"""Recognises a dataset by its layout."""

from pathlib import Path

from reid_sparse.data import market1501
from reid_sparse.data.dataset import Dataset
from reid_sparse.errors import InputError


def load_dataset(path: str | Path, attributes: bool = True) -> Dataset:
    """Lists the dataset in `path`, or in a folder directly inside it. Opens no image.

    With `attributes=False`, attribute labels are neither needed nor read.
    """
    path = Path(path).expanduser()
    if not path.is_dir():
        raise InputError(f"{path} is not a folder; expected {market1501.LAYOUT}")
    if market1501.recognise(path):
        return market1501.load(path, attributes)
    inside = [folder for folder in sorted(path.iterdir()) if market1501.recognise(folder)]
    if not inside:
        raise InputError(f"no dataset found in {path}; looked for {market1501.LAYOUT}")
    if len(inside) > 1:
        raise InputError(f"{path} holds several datasets; name one of {', '.join(map(str, inside))}")
    return market1501.load(inside[0], attributes)
