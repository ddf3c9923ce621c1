import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from reid_sparse.cli import study
from reid_sparse.cli.main import main
from reid_sparse.data import Attribute, load_dataset
from reid_sparse.errors import InputError
from reid_sparse.retrieval import similarity
from reid_sparse.studies import STUDIES, Lab, cam, confidence, few_labels, lambdas, run_studies, sparsity_sweep


@pytest.fixture(scope="module")
def small():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lambdas, "VALUES", (0.1, 10))
        patch.setattr(sparsity_sweep, "LEVELS", (0, 0.9))
        patch.setattr(few_labels, "LABELS", 20)
        patch.setattr(few_labels, "EPOCHS", 2)
        yield


@pytest.fixture(scope="module")
def finished(small, tiny_flags, tmp_path_factory):
    out = tmp_path_factory.mktemp("studies")
    command = ["study", "all", *tiny_flags, "--epochs", "1", "--out", str(out)]
    assert main(command) == 0
    return command, out, {name: json.loads((out / f"{name}.json").read_text())["results"] for name in STUDIES}


def test_one_report_holds_every_study(finished):
    page = (finished[1] / "report.html").read_text()
    assert list(study.NAMES) == list(STUDIES)
    assert all(f'<section id="{name}">' in page for name in STUDIES)
    assert "synthetic" in page and "http:" not in page and "https:" not in page


def test_finished_runs_are_reused_and_other_settings_refused(finished, monkeypatch, capsys):
    for name in ("lab.train", "few_labels.pretrain_stream", "few_labels.finetune_stream"):
        monkeypatch.setattr(f"reid_sparse.studies.{name}", None)
    command, out, results = finished
    assert main(["study", "ablation", "few-labels", *command[2:]]) == 0
    assert json.loads((out / "ablation.json").read_text())["results"] == results["ablation"]
    assert main([*command, "--epochs", "2"]) == 1
    assert "epochs was 1 and is now 2" in capsys.readouterr().err


def test_weights_are_chosen_on_validation(finished):
    _, out, results = finished
    for name, grid in results["lambdas"]["validation"].items():
        assert grid[f"{results['lambdas']['chosen'][name]:g}"][0]["rank1"] == max(r[0]["rank1"] for r in grid.values())
        assert "validation" in (out / "runs" / grid["10"][0]["run"] / "config.json").read_text()


def test_the_ablation_leaves_out_what_it_says(finished):
    models = finished[2]["ablation"]["models"]
    dead = {name: model["runs"][0]["sparsity"] for name, model in models.items()}
    assert (dead["without SSL"], dead["without both"], dead["identity only"]) == ([0, 0, 0], [0, 0, 0], [])
    assert (dead["without decomposition"], dead["whole model"]) == ([0.25, 0, 0.25], [0.25, 0.5, 0.25])
    assert 2 * models["identity only"]["parameters"] == models["concatenated, no fusion layer"]["parameters"]


def test_the_other_studies_figures(finished):
    results = finished[2]
    assert [level["runs"][0]["sparsity"][0] for level in results["sparsity"]["levels"]] == [0, 14 / 16]
    assert results["sparsity"]["levels"][1]["fewer_multiplications"] == 16 * 12 * 8 / (2 * 1 * 1)
    precisions = [one["AP"] for one in results["ranking"]["fused"]]
    assert precisions == sorted(precisions) and len(results["ranking"]["attributes"][0]["top"]) == 9
    assert results["few-labels"]["MoCo + 20 labels"][0]["attributes"]["by_attribute"].keys() >= {"upper", "hat"}


def test_the_roc_and_the_right_pairs_are_those_of_the_cosines(finished, tiny_data, tiny_recipe):
    _, out, results = finished
    scored = Lab(load_dataset(tiny_data.origin), replace(tiny_recipe, epochs=1), out, "cpu").evaluation()
    query_ids, gallery_ids, query_cameras, gallery_cameras = map(np.array, scored.protocol)
    is_false = query_ids[:, None] != gallery_ids
    is_true = ~is_false & (query_cameras[:, None] != gallery_cameras)

    flat = similarity(scored.query.flat, scored.gallery.flat).numpy()
    false_scores = np.sort(flat[is_false])[::-1]
    for rate, found in zip(results["roc"]["fpr"][:-1], results["roc"]["tpr"]["both"]["flat"], strict=False):
        assert found == pytest.approx((flat[is_true] > false_scores[int(rate * len(false_scores))]).mean(), abs=0.03)

    cosines = similarity(scored.query.two_part, scored.gallery.two_part).numpy()
    leads = cosines - np.where(is_false, cosines, -1).max(1, keepdims=True)
    expected = {pair: leads[pair] for pair in zip(*np.nonzero(is_true & (leads > 0)), strict=True)}
    found = {pair: lead for pair, (_, lead) in confidence.right_pairs(scored).items()}
    assert expected and found == pytest.approx(expected, abs=1e-5)


def test_an_activation_map_sums_to_the_lead_of_its_logit(tiny_run):
    model, images, values = tiny_run[0].model, torch.rand(3, 3, 32, 16), torch.tensor([2, 2, 2])
    logits = model(images).attribute_logits[0]
    rest = logits[:, 2] - logits.mean(1) - cam.activation_maps(model, images, 0, values).sum((1, 2))
    torch.testing.assert_close(rest, rest[:1].expand(3))  # the bias, whatever the image


def test_names_stay_text_and_missing_labels_are_said_first(tiny_data, tiny_recipe, tmp_path):
    attributes = (*tiny_data.attributes[:-1], Attribute("<b onclick=x>$a_$"))
    lab = Lab(
        replace(tiny_data, name="<script>", attributes=attributes), replace(tiny_recipe, epochs=1), tmp_path, "cpu"
    )
    assert len(list(run_studies(["attributes", "cam"], lab))) == 2
    page = (tmp_path / "report.html").read_text()
    assert "<script>" not in page and "<b onclick" not in page and "&lt;b onclick" in page
    with pytest.raises(InputError, match="few-labels needs attribute labels"):
        next(run_studies(["roc", "few-labels"], Lab(tiny_data.without_attributes(), tiny_recipe, tmp_path / "x")))
