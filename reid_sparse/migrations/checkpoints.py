"""The headers of checkpoints. Versions 1, 2 and 3 are those of releases 0.1.0, 0.2.0 and 0.3.0."""

from collections.abc import Callable, Mapping
from pathlib import Path

from torch import Tensor

from reid_sparse.data import Dataset
from reid_sparse.data.spelling import essence
from reid_sparse.data.splits import VALIDATION_SUFFIX
from reid_sparse.errors import InputError
from reid_sparse.migrations.models import Header
from reid_sparse.migrations.run_data import FINAL_DRAW, has_reading_1


def _from_version_1(header: Header) -> Header:
    return header  # it lacks some settings, which `upgraded_config` adds


def _from_version_2(header: Header) -> Header:
    """`start_of_run` fills in the classes and the attributes."""
    start = {"classes": None, "provenance": {"earlier_runs": [], "whitened": False}, "scores": {}}
    return header | {"loss_scaler": {}, "start": start}


def _base_name(data: Header) -> str:
    return essence(data.get("name", "").replace(VALIDATION_SUFFIX, ""))


def _from_version_3(header: Header) -> Header:
    config = header["config"]
    stored = header["start"]["provenance"]
    has_start_file = bool(config["recipe"].get("finetune") or config["recipe"].get("attribute_weights"))
    starts_from_model_1 = has_start_file and has_reading_1(config["data"])
    has_unrecorded_pictures = starts_from_model_1 or bool(stored["earlier_runs"])
    provenance = {"has_unrecorded_pictures": has_unrecorded_pictures, "whitened": stored["whitened"]}
    # 0.3.0 drew no other test people from data that had the name of an earlier run's.
    if any(_base_name(run) == _base_name(config["data"]) for run in stored["earlier_runs"]):
        config = config | {"data": config["data"] | {FINAL_DRAW: True}}
    return header | {"config": config, "start": header["start"] | {"provenance": provenance}}


CHECKPOINT_MIGRATIONS = (_from_version_1, _from_version_2, _from_version_3)


def start_of_run(
    header: Header,
    tensors: Mapping[str, Tensor],
    dataset: Dataset,
    start_file: str,
    read_model_header: Callable[[Path], Header],
) -> Header:
    """Returns the `start` of a checkpoint's header. Before version 3, it comes from the data and the starting model."""
    start = header["start"]
    if start["classes"] is not None:
        return start
    model_header = read_model_header(Path(start_file)) if Path(start_file).is_file() else None
    if len(tensors["model/attribute_bias"]) == 0:
        attributes = {}
    elif dataset.has_attribute_labels:
        attributes = dataset.attribute_values
    elif model_header:
        attributes = model_header["attributes"]
    else:
        raise InputError(
            f"the checkpoint is of an older format, which takes the names of its attributes from {start_file}; "
            "put that model back, or name it again where it is now"
        )
    provenance = start["provenance"]
    if model_header and header["config"]["recipe"]["finetune"]:
        provenance = provenance | {"whitened": model_header["provenance"]["whitened"]}
    classes = len(tensors["model/identity_classifier"]) or len(dataset.train_identities)
    return start | {"classes": classes, "attributes": attributes, "provenance": provenance}
