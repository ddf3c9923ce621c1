"""TuckER of PyKEEN, on a graph of FB15k-237's size, with a batch of its default training loop."""

from contextlib import AbstractContextManager

import torch
from pykeen.models import TuckER
from pykeen.nn import modules
from pykeen.triples import KGInfo
from torch import Tensor

from benchmarks.op.peer_models.workload import Bilinear, Workload, replaced_einsums

ENTITIES = 14541
RELATIONS = 237
BATCH = 256  # true triples, and as many corrupted ones


def _random_triples(device: torch.device) -> Tensor:
    columns = [torch.randint(count, (BATCH,), device=device) for count in (ENTITIES, RELATIONS, ENTITIES)]
    return torch.stack(columns, dim=1)


def build(device: torch.device) -> Workload:
    graph = KGInfo(ENTITIES, RELATIONS, create_inverse_triples=False)
    # dropout_1 acts on each relation's matrix, which a fused product never forms.
    model = TuckER(triples_factory=graph, dropout_1=0.0, random_seed=0).to(device)
    true_triples = _random_triples(device)
    corrupted_triples = _random_triples(device)

    def forward() -> dict[str, Tensor]:
        true_scores = model.score_hrt(true_triples)
        corrupted_scores = model.score_hrt(corrupted_triples)
        loss = model.loss.process_slcwa_scores(true_scores, corrupted_scores)
        return {"true scores": true_scores, "corrupted scores": corrupted_scores, "loss": loss}

    def using(bilinear: Bilinear) -> AbstractContextManager:
        def keep_relation(core: Tensor, relation: Tensor) -> Tensor:
            return relation

        def contract_both(relation: Tensor, head: Tensor) -> Tensor:
            return bilinear(head, relation, model.interaction.core_tensor.permute(2, 0, 1), None)

        return replaced_einsums(modules, {"ijk,...j->...ik": keep_relation, "...ik,...i->...k": contract_both})

    return Workload(model, forward, using)
