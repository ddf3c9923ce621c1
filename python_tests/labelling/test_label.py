import csv
import json
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image
from torch.nn import functional

from reid_sparse import Extractor
from reid_sparse.cli.main import main
from reid_sparse.data import UNKNOWN, load_dataset
from reid_sparse.data.unlabelled import load_unlabelled
from reid_sparse.errors import InputError
from reid_sparse.inference import Crop, Gallery
from reid_sparse.labelling import Siglip, labels, read_words
from reid_sparse.model import load_model
from reid_sparse.studies import Lab, few_labels
from reid_sparse.training.adaptation import adapting, gain

COLOURS = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200)}
WORDS = """
[upper]
region = [0.25, 0.5]
values = ["red", "green", "blue"]

[Lower]
region = [0.6, 0.8]
templates = "{} trousers"
values = {red = "red", green = ["green"], blue = "blue"}
"""


class ColourLabeller:
    """Stands in for SigLIP. It embeds the colour of a picture's middle, and the colour that a sentence names."""

    image_size = (8, 8)
    logit_scale = 20

    def __init__(self, name, device):
        pass

    def embed_sentences(self, sentences):
        return torch.tensor([[float(colour in sentence) for colour in COLOURS] for sentence in sentences])

    def embed_pictures(self, pixels):
        return functional.normalize(pixels[:, :, 3:5].float().mean((1, 2)), dim=1)


@pytest.fixture
def label(tmp_path, monkeypatch):
    """Runs the command with WORDS, and returns its status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(labels, "Siglip", ColourLabeller)
    (tmp_path / "words.toml").write_text(WORDS)
    return lambda *words: main(["pretrain", "label", "--out", "labels.csv", "--words", "words.toml", *map(str, words)])


def rows():
    with Path("labels.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def draw(path, upper, lower):
    image = Image.new("RGB", (32, 64), COLOURS.get(upper, upper))
    image.paste(Image.new("RGB", (32, 30), COLOURS.get(lower, lower)), (0, 34))
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
    return path


def test_each_attribute_is_read_from_its_region_and_is_unknown_where_unsure(label, tmp_path):
    draw(tmp_path / "crops" / "a.png", "red", "blue")
    draw(tmp_path / "crops" / "b.png", "green", "gray")
    assert label("crops") == 0
    assert [(row["upper"], row["lower"]) for row in rows()] == [("red", "blue"), ("green", "unknown")]
    assert {row["model_labelled_by"] for row in rows()} == {"google/siglip2-base-patch16-224"}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["crops", "labels.csv", "words.toml"]


def test_a_track_is_pooled_on_its_camera(label, tmp_path):
    crops = [("red", "=cmd;1", 7), ("red", "=cmd;1", 7), ("blue", "=cmd;1", 7), ("blue", "-door", 7), ("green", "", "")]
    lines = [
        f'{draw(tmp_path / f"{n}.png", colour, "red")},"{at}",{track}' for n, (colour, at, track) in enumerate(crops)
    ]
    (tmp_path / "list.csv").write_text("\n".join(["path,camera,track_id", *lines]))
    assert label("list.csv") == 0
    assert [row["upper"] for row in rows()] == ["red", "red", "red", "blue", "green"]
    assert not any(cell.startswith(("=", "-")) or ";" in cell for row in rows() for cell in row.values())
    crops = load_unlabelled("labels.csv")
    assert (crops.tracks.tolist(), crops.cameras.tolist()) == ([0, 0, 0, 1, 2], [0, 0, 0, 1, 2])
    assert crops.model_labels.attributes == {"upper": ("blue", "green", "red")}
    assert crops.model_labels.labels[:, 0].tolist() == [2, 2, 2, 0, 1]


def test_a_dataset_keeps_its_split_and_every_report_says_model_labelled(label, tiny_data, tiny_flags, tmp_path, capsys):
    assert label(tiny_data.origin) == 0
    labelled = load_dataset("labels.csv")
    for split, original in zip(labelled.splits, tiny_data.splits, strict=True):
        assert [(one.path, one.identity, one.camera) for one in split] == [
            (one.path.resolve(), one.identity, one.camera) for one in original
        ]
    assert {sample.labels for sample in labelled.test} == {(UNKNOWN, UNKNOWN)}
    assert len({(sample.identity, sample.labels) for sample in labelled.train}) == 12

    model = "run/model.safetensors"
    commands = [
        ["check-data", "labels.csv"],
        ["train", "--data", "labels.csv", *tiny_flags[2:], "--epochs", "1", "--out", "run"],
        ["train", *tiny_flags, "--no-attributes", "--teacher", model, "--epochs", "1", "--out", "student"],
        ["evaluate", model, *tiny_flags[:2]],
        ["search", "index", "index", str(tiny_data.query[0].path.parent), "--model", model],
        ["search", "query", "index", "--attributes", "upper=red", "--html", "page.html"],
        ["search", "info", "index"],
    ]
    capsys.readouterr()
    for command in commands:
        assert main(command) == 0
        output = capsys.readouterr().out
        assert "model-labelled" in output or command[1] == "index", command
    assert ", ".join(labelled.attribute_values["upper"]) in output
    assert all("model-labelled" in (tmp_path / page).read_text() for page in ("run/report.html", "page.html"))


def test_adapt_learns_the_labels_and_keeps_the_other_attributes(label, crowd, tiny_run, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(gain, "MIN_HELD_OUT_PEOPLE", 2)
    monkeypatch.setattr(gain.HeldOutScores, "require_gain", lambda scores: None)
    monkeypatch.setattr(adapting, "MIN_CROPS", 100)
    assert label(crowd.train[0].path.parent) == 0
    start = tiny_run[1] / "model.safetensors"
    assert main(["adapt", str(start), "--data", "labels.csv", "--out", "site", "--epochs", "1"]) == 0
    assert "model-labelled" in capsys.readouterr().out.splitlines()[-2]
    model = load_model("site/model.safetensors")
    assert model.attributes.keys() == load_model(start).attributes.keys()
    assert model.attributes["upper"] == ("blue", "green", "red")
    known = [row for row in rows() if row["upper"] != "unknown"]
    predicted = [next(iter(one["upper"])) for one in Extractor(model).attributes([row["path"] for row in known])]
    assert sum(value == row["upper"] for value, row in zip(predicted, known, strict=True)) > 0.8 * len(known)


def test_an_index_gives_its_pictures_and_an_erased_one_goes_from_the_next_table(label, tiny_run, tmp_path, capsys):
    gallery = Gallery("index", tiny_run[1] / "model.safetensors")
    for track, colour in enumerate(COLOURS):
        gallery.add(Crop(Image.open(draw(tmp_path / "x.png", colour, "red")), name=colour, camera=1, track=track))
    assert label("index") == 0
    assert sorted(row["upper"] for row in rows()) == sorted(COLOURS)
    assert (tmp_path / "labels-crops").stat().st_mode & 0o077 == 0
    assert "Erasing from the index does not reach them" in capsys.readouterr().out
    gallery.erase("red")
    (tmp_path / "labels.csv").unlink()
    assert label("index") == 1
    assert label("index", "--overwrite") == 0
    assert len(list((tmp_path / "labels-crops").iterdir())) == len(rows()) == 2


def test_a_few_folders_are_not_taken_for_people(label, tmp_path, capsys):
    for number in range(12):
        draw(
            tmp_path / "site" / f"day{number % 6}" / f"{number:02d}.png",
            (200, number, 0) if number < 6 else "blue",
            "red",
        )
    assert label("site") == 1
    assert "--no-identities" in capsys.readouterr().err
    assert label("site", "--no-identities") == 0
    assert [row["upper"] for row in rows()] == ["red", "blue"] * 6


def test_whole_frames_are_refused(label, tmp_path, capsys):
    (tmp_path / "frames").mkdir()
    Image.new("RGB", (768, 576)).save(tmp_path / "frames" / "000001.jpg")
    assert label("frames") == 1
    assert "whole video frames" in capsys.readouterr().err


def test_folders_of_cameras_need_no_option(label, tmp_path):
    draw(tmp_path / "site" / "cam1" / "a.png", "red", "red")
    draw(tmp_path / "site" / "cam2" / "a.png", "blue", "red")
    assert label("site") == 0
    assert [(row["camera"], row["upper"]) for row in rows()] == [("cam1", "red"), ("cam2", "blue")]


def test_a_stopped_run_goes_on_unless_a_picture_has_changed(label, tmp_path, monkeypatch):
    for number in range(20):
        draw(tmp_path / "crops" / f"{number:02d}.png", "red", "blue")
    batches = []
    probabilities = labels.AttributeScorer.probabilities

    def stop_in_the_second_batch(scorer, groups):
        batches.append(groups[0][0].stem)
        if len(batches) in (2, 4):
            raise KeyboardInterrupt
        return probabilities(scorer, groups)

    monkeypatch.setattr(labels.AttributeScorer, "probabilities", stop_in_the_second_batch)
    assert label("crops") == label("crops") == 130
    draw(tmp_path / "crops" / "00.png", "green", "blue")
    assert label("crops") == 0
    assert batches == ["00", "08", "08", "16", "00", "08", "16"]
    assert [row["upper"] for row in rows()] == ["green"] + ["red"] * 19


def test_a_broken_image_or_a_taken_name_is_refused_before_the_labeller_is_loaded(label, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(labels, "Siglip", None)
    draw(tmp_path / "crops" / "a.png", "red", "blue").write_bytes(b"no picture")
    assert label("crops") == 1
    assert "1 broken image" in capsys.readouterr().err
    (tmp_path / "labels.csv").write_text("mine")
    assert label("crops") == 1
    assert (tmp_path / "labels.csv").read_text() == "mine"


def test_the_study_trains_on_the_models_labels_alone(label, tiny_data, tiny_recipe, tmp_path):
    assert label(tiny_data.origin) == 0
    dataset = few_labels.model_labelled(Lab(tiny_data, tiny_recipe, tmp_path, model_labels=tmp_path / "labels.csv"))

    def upper(data, split):
        values = (*data.attribute_values["upper"], "unknown")
        return [values[sample.labels[0]] for sample in split]

    assert list(dataset.attribute_values) == ["upper", "lower"]
    assert upper(dataset, dataset.train) == [row["upper"] for row in rows() if row["split"] == "train"]
    assert upper(dataset, dataset.test) == upper(tiny_data, tiny_data.test)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "at least one"),
        ("[hat", "not valid TOML"),
        ('hat = ["no", "yes"]', "hat: Input should be a valid dictionary"),
        ('[hat]\nvalues = ["yes"]', "at least 2"),
        ('[hat]\nvalues = ["no", "yes"]\ntemplate = "{}"', "hat.template"),
        ('[hat]\nvalues = ["no", "yes"]\ntemplates = "a hat"', "needs a {}"),
        ('[hat]\nvalues = ["no", "yes"]\nregion = [0.5, 0.2]', "top of its region"),
        ('[hat]\nvalues = ["cap", "unknown", "helmet"]', "means unknown"),
        ('[hat]\nvalues = ["gray", "grey", "red"]', "spell them apart"),
        ('[hat]\nvalues = ["cap", "=1+1"]', "only letters"),
        ('["=hat"]\nvalues = ["no", "yes"]', "start with a letter"),
        ('[camera]\nvalues = ["no", "yes"]', "another name"),
    ],
)
def test_a_mistake_in_the_words_is_named(text, cause, tmp_path):
    (tmp_path / "words.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_words(tmp_path / "words.toml")


def test_the_default_words_have_the_common_attributes():
    assert read_words().keys() >= {"gender", "hair", "upper", "lower", "backpack", "hat"}


@pytest.fixture
def tiny_siglip(tmp_path):
    """A folder with a SigLIP of random weights."""
    transformers = pytest.importorskip("transformers")
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({"<pad>": 0, "?": 1, "red": 2, "blue": 3}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>").save_pretrained(tmp_path / "m")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    text = sizes | {"vocab_size": 4, "max_position_embeddings": 8}
    config = transformers.SiglipConfig(text_config=text, vision_config=sizes | {"image_size": 16, "patch_size": 8})
    model = transformers.SiglipModel(config).eval()
    model.logit_scale.data.fill_(2)
    model.save_pretrained(tmp_path / "m")
    return model, tmp_path / "m"


def test_siglip_gives_the_logits_of_transformers_own_pipeline(tiny_siglip, monkeypatch):
    from transformers import SiglipImageProcessor

    monkeypatch.setattr("reid_sparse.labelling.siglip.fastest_dtype", lambda _: torch.float32)
    model, folder = tiny_siglip
    pixels = torch.randint(256, (3, 16, 16, 3), dtype=torch.uint8)
    images = SiglipImageProcessor(do_resize=False)(list(pixels.numpy()), return_tensors="pt")
    expected = model(input_ids=torch.tensor([[2] + [0] * 7, [1, 3] + [0] * 6]), **images).logits_per_image
    siglip = Siglip(str(folder), torch.device("cpu"))
    cosines = siglip.embed_pictures(pixels) @ siglip.embed_sentences(["Red", "a blue"]).T
    torch.testing.assert_close(siglip.logit_scale * cosines + model.logit_bias, expected, atol=1e-4, rtol=0)


def test_a_labeller_in_a_folder_is_named_without_its_path_and_another_kind_is_refused(tiny_siglip, tmp_path, capsys):
    _, folder = tiny_siglip
    draw(tmp_path / "crops" / "a.png", "red", "blue")
    command = ["pretrain", "label", str(tmp_path / "crops"), "--out", str(tmp_path / "labels.csv"), "--labeller"]
    assert main([*command, str(folder)]) == 0
    assert (tmp_path / "labels.csv").read_text().splitlines()[1].endswith(",m")
    other = shutil.copytree(folder, tmp_path / "other")
    (other / "config.json").write_text(json.dumps({"model_type": "clip"}))
    assert main([*command, str(other), "--overwrite"]) == 1
    assert "not a SigLIP" in capsys.readouterr().err
