"""Figure 8: the top nine by each kind of feature."""

from reid_sparse.report import ranked_lists, worst_to_best
from reid_sparse.report.section import Section
from reid_sparse.studies.lab import ATTRIBUTES, IDENTITY, Lab

_QUERIES, _LENGTH = 5, 9


def study(lab: Lab) -> Section:
    models = {"attributes": lab.evaluation(ATTRIBUTES)} if lab.dataset.taught else {}
    models |= {"identity": lab.evaluation(IDENTITY), "fused": lab.evaluation()}
    chosen, lists = worst_to_best(models["fused"].two_part, _QUERIES), {}
    for name, scored in models.items():
        embeddings = scored.query.two_part, scored.gallery.two_part
        lists[name] = ranked_lists(
            chosen, scored.two_part, lab.scored.splits[1:], embeddings, scored.protocol[2:], _LENGTH
        )
    rankings = [{name: each[n] for name, each in lists.items()} for n in range(len(chosen))]
    results = {
        name: [
            {
                "query": one.query.path.name,
                "AP": one.average_precision,
                "top": [crop.path.name for crop, _ in one.results],
            }
            for one in each
        ]
        for name, each in lists.items()
    }
    return Section(
        "Ranked lists (Figure 8)",
        "For one random query, fused features retrieve best, then identity features, then attribute features.",
        "Three models, trained apart. Queries are at even steps from the fused model's worst average precision (AP) to "
        "its best. ✓ is the same person, ✗ another.",
        results,
        [[["model", "mAP"], *([name, f"{100 * scored.two_part.mAP:.1f}"] for name, scored in models.items())]],
        rankings=rankings,
    )
