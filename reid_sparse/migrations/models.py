"""The headers of model files. Version 1 is that of releases 0.1.0 and 0.2.0, and version 2 that of 0.3.0."""

from typing import Any

Header = dict[str, Any]


def _from_version_1(header: Header) -> Header:
    data = header.get("data", {})
    is_from_train = "name" in data  # and not from `pretrain`
    whitened = is_from_train and header["recipe"].get("refit", False)
    return header | {"provenance": {"earlier_runs": [data], "whitened": whitened}, "records": []}


def _from_version_2(header: Header) -> Header:
    """`earlier_runs` described the data of each run behind the model that had recorded no pictures."""
    stored = header["provenance"]
    provenance = {"has_unrecorded_pictures": bool(stored["earlier_runs"]), "whitened": stored["whitened"]}
    return header | {"provenance": provenance}


MODEL_MIGRATIONS = (_from_version_1, _from_version_2)
