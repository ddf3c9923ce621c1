import csv
import json

import torch

from reid_sparse.cli.main import main
from reid_sparse.data.views import VIEW_DRAWS, random_view
from reid_sparse.model import load_model, read_model
from reid_sparse.training.pretrain import attribute_model
from reid_sparse.training.pretrain.moco import Contrast

CPU = torch.device("cpu")


def test_views_vary_and_stay_in_range():
    images = torch.rand(1, 3, 32, 16).expand(200, -1, -1, -1)
    views = random_view(images, torch.rand(200, VIEW_DRAWS))
    assert views.shape == images.shape and views.min() > -1e-6 and views.max() < 1 + 1e-6
    assert 25 < (views.std(1).amax((1, 2)) < 1e-6).sum() < 55  # a fifth are grey
    whole = torch.tensor([[1, 0.5, 0.5, 0.5, 0, 0.9, 0, 0, 0, 0, 0.9, 0, 0.9]])  # no crop, flip, colour change or blur
    torch.testing.assert_close(random_view(images[:1], whole), images[:1])


def test_a_query_and_its_key_see_other_batch_statistics(tiny_recipe):
    contrast = Contrast(attribute_model(tiny_recipe, CPU, {}), queue=40, momentum=0.9).train()
    views, images = torch.rand(16, 3, 32, 16), torch.arange(16)
    queries = contrast._encode(contrast.model, contrast.head, views).detach()
    contrast(views, views, images, images)
    torch.testing.assert_close(contrast.keys[:16], queries)  # unshuffled, a key would give its query away
    contrast(views, views, images, images.view(4, 4).T.flatten())
    assert (contrast.keys[:16] - queries).norm(dim=1).min() > 0.01
    assert contrast.owners.tolist() == [*range(16), *range(16), *[-1] * 8]


def test_the_key_encoder_follows_by_momentum(tiny_recipe):
    contrast = Contrast(attribute_model(tiny_recipe, CPU, {}), queue=8, momentum=0.9)
    before, views = contrast.key_head[0].weight.clone(), torch.rand(8, 3, 32, 16)
    contrast.head[0].weight.data += 1
    contrast(views, views, torch.arange(8), torch.randperm(8))
    torch.testing.assert_close(contrast.key_head[0].weight, before + 0.1)


def test_from_unlabelled_crops_to_a_model_that_names_attributes(tiny_data, tiny_flags, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    recipe = tiny_flags[2:]
    assert (
        main(["pretrain", "moco", *tiny_flags, "--epochs", "12", "--batch", "36", "--queue", "36", "--out", "moco"])
        == 0
    )
    losses = read_model("moco")[1]["moco"]["losses"]
    assert losses[-1] < losses[0] - 0.1

    crops = str(tiny_data.train[0].path.parent)
    pick = ["pretrain", "pick", "--crops", crops, *recipe, "--stream", "moco", "--count", "30", "--out", "labels.csv"]
    assert main([*pick, "--columns", "sleeves", "=1+1"]) == 0
    header, *rows = csv.reader((tmp_path / "labels.csv").read_text("utf-8-sig").splitlines())
    assert header == ["path", "sleeves", "'=1+1"] and len({row[0] for row in rows}) == 30
    finetune = ["pretrain", "finetune", "labels.csv", *recipe, "--stream", "moco", "--epochs", "3", "--out", "stream"]
    assert main(finetune) == 1 and "has no attribute labels" in capsys.readouterr().err
    truth = {sample.path.name: ("long", "short")[sample.labels[3]] for sample in tiny_data.train}
    filled = "path;sleeves\n" + "".join(f"{path};{truth[path.rpartition('/')[2]]}\n" for path, *_ in rows)
    (tmp_path / "labels.csv").write_text(filled)
    assert main(pick) == 1 and (tmp_path / "labels.csv").read_text() == filled
    assert main(finetune) == 0

    train = ["train", *tiny_flags, "--no-attributes", "--attribute-weights", "stream", "--epochs", "1"]
    assert main([*train, "--set", "shared_stages=2", "--out", "run"]) == 0
    images, model = torch.rand(3, 3, 32, 16), load_model("run/model.safetensors")
    assert model.attributes == {"sleeves": ("long", "short")}
    torch.testing.assert_close(model(images).attribute_logits, load_model("stream")(images).attribute_logits)
    assert json.loads((tmp_path / "run/config.json").read_text())["recipe"]["architecture"]["shared_stages"] == 0
    assert main([*train, "--set", "stripes=1"]) == 1 and "has stripes 2" in capsys.readouterr().err
