"""Figure 8: the top nine by each kind of feature."""

from reid_sparse.report import RankedList, Section, ranked_lists, worst_to_best
from reid_sparse.studies.lab import ATTRIBUTES, IDENTITY, Lab

_QUERIES = 5
_LENGTH = 9


def _described(ranked: RankedList) -> dict[str, object]:
    top = [result.sample.path.name for result in ranked.results]
    return {"query": ranked.query.path.name, "AP": ranked.average_precision, "top": top}


def study(lab: Lab) -> Section:
    models = {"attributes": lab.evaluation(ATTRIBUTES)} if lab.dataset.has_attribute_labels else {}
    models |= {"identity": lab.evaluation(IDENTITY), "fused": lab.evaluation()}
    queries = worst_to_best(models["fused"].two_part, _QUERIES)
    lists = {name: ranked_lists(scored, queries, _LENGTH) for name, scored in models.items()}
    rankings = [{name: lists[name][place] for name in lists} for place in range(len(queries))]
    results = {name: [_described(ranked) for ranked in lists[name]] for name in lists}
    return Section(
        "Ranked lists (Figure 8)",
        "For one random query, fused features retrieve best, then identity features, then attribute features.",
        "Three models, trained apart. Queries are at even steps from the fused model's worst average precision (AP) to "
        "its best. ✓ is the same person, ✗ another.",
        results,
        [[["model", "mAP"], *([name, f"{100 * scored.two_part.mAP:.1f}"] for name, scored in models.items())]],
        rankings=rankings,
    )
