"""Runs studies, and keeps their JSON files and their one report up to date."""

import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from reid_sparse.data.checks import check
from reid_sparse.data.csv_dataset import load_labels
from reid_sparse.data.image_store import check_files
from reid_sparse.data.unseen import keys_of, without_seen_people
from reid_sparse.errors import InputError
from reid_sparse.files import locked, write_atomically, write_json
from reid_sparse.report import Section, data_name, render
from reid_sparse.setting import Command
from reid_sparse.studies import (
    ablation,
    attribute_accuracy,
    cam,
    confidence,
    few_labels,
    lambdas,
    ranked_lists,
    roc,
    sparsity_sweep,
)
from reid_sparse.studies.lab import Lab
from reid_sparse.training import run_files
from reid_sparse.training.config import READER_VERSION, completed_config, differences, make_config

log = logging.getLogger(__name__)

STUDIES = {
    "lambdas": lambdas,
    "attributes": attribute_accuracy,
    "ablation": ablation,
    "roc": roc,
    "cam": cam,
    "sparsity": sparsity_sweep,
    "confidence": confidence,
    "ranking": ranked_lists,
    "few-labels": few_labels,
}

_CONFIG = "study.json"


def _check(names: Sequence[str], lab: Lab) -> None:
    dataset = lab.dataset
    check(dataset)
    if not dataset.test:
        raise InputError(f"{dataset.name}: studies compare scores, but every image is in the split train")
    check_files(dataset.paths)
    scored = any(sample.labelled for sample in dataset.gallery)
    if lacking := [
        name for name in names if name in ("attributes", "cam") and not (dataset.has_attribute_labels and scored)
    ]:
        raise InputError(f"the study {lacking[0]} needs attribute labels in the training set and in the gallery")
    if "few-labels" in names and not (lab.labels or dataset.has_attribute_labels):
        raise InputError(
            "the study few-labels needs attribute labels: give --labels, a CSV from `reid-sparse pretrain pick`"
        )
    if "few-labels" not in names:
        for table in filter(None, (lab.labels, lab.model_labels)):
            log.warning("%s is left out: only the study few-labels uses it.", table)
    elif lab.model_labels:
        few_labels.model_labelled(lab)
    if "few-labels" in names and lab.labels:
        labelled = keys_of([sample.path for sample in load_labels(lab.labels).train])
        if leaked := without_seen_people(dataset, labelled, redraw=False).left_out:
            raise InputError(f"{lab.labels} labels images of {leaked} test people")
    for name in names:
        stored = lab.out / f"{name}.json"
        seeds = len(json.loads(stored.read_bytes())["seeds"]) if stored.exists() else 0
        if seeds > len(lab.seeds):
            raise InputError(f"{stored} is from {seeds} seeds, and would be replaced by fewer; give --seeds {seeds}")


def _claim(lab: Lab) -> None:
    """Writes the folder's study.json, or refuses other data or settings than its studies have."""
    data = {"name": lab.dataset.name, "fingerprint": lab.fingerprint, "reading": READER_VERSION}
    config = make_config(Command.TRAIN, lab.recipe, data, losses=[])
    path = lab.out / _CONFIG
    if not path.exists():
        if (lab.out / run_files.REPORT).exists() or (lab.out / run_files.CONFIG).exists():
            raise InputError(f"{lab.out} holds a run or a report that is not a study's; name another --out")
        write_json(path, config)
    if changes := differences(completed_config(json.loads(path.read_bytes()), path), config):
        raise InputError(
            f"{lab.out} holds studies with other data or settings ({'; '.join(changes)}); name another --out"
        )


def _write_report(lab: Lab, sections_folder: Path) -> None:
    files = {name: sections_folder / f"{name}.html" for name in STUDIES}
    sections = {name: file.read_text("utf-8") for name, file in files.items() if file.exists()}
    page = render(
        "studies.html",
        title=f"Studies on {data_name(lab.dataset.name, lab.dataset.synthetic, lab.dataset.labelled_by)}",
        recipe=lab.recipe.shareable(),
        synthetic=lab.dataset.synthetic,
        sections=sections,
    )
    write_atomically(lab.out / run_files.REPORT, page)


def run_studies(names: Sequence[str], lab: Lab) -> Iterator[Section]:
    """Writes NAME.json and the report to the lab's folder as each study ends."""
    _check(names, lab)
    dataset = lab.dataset
    sections_folder = lab.out / "sections"
    lab.out.mkdir(parents=True, exist_ok=True)
    with locked(lab.out):
        _claim(lab)
        sections_folder.mkdir(exist_ok=True)
        for name in names:
            section = STUDIES[name].study(lab)
            about = {"study": name, "dataset": dataset.name, "synthetic": dataset.synthetic, "seeds": list(lab.seeds)}
            about["labelled_by"] = dataset.labelled_by
            write_json(lab.out / f"{name}.json", about | {"results": section.results})
            write_atomically(sections_folder / f"{name}.html", render("section.html", name=name, section=section))
            _write_report(lab, sections_folder)
            yield section
