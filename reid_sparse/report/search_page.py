"""The answer to a search, as a page."""

from collections.abc import Mapping, Sequence
from functools import partial

from PIL import Image

from reid_sparse.index import Hit
from reid_sparse.report.hit_text import hit_name, short_paths
from reid_sparse.report.page import render
from reid_sparse.report.time_line import RankedHit, box_in_scene, time_lines
from reid_sparse.search import Answer


def render_search(
    answer: Answer,
    images: Sequence[tuple[str, Image.Image | bytes]],
    attributes: Mapping[str, str],
    confirmed: Sequence[Hit] = (),
    is_untrained: bool = False,
) -> str:
    """Returns a page of the hits. It is made to be passed on, so it names only folders that tell two videos apart.

    `images` has the name and the crop of each query image. `confirmed` has the index's items that were searched by.
    """
    hits = [*answer.hits, *confirmed]
    short_hit_name = partial(hit_name, names=short_paths([hit.path for hit in hits if hit.sighting]))
    images = [*images, *((hit.path.name, hit.picture) for hit in confirmed if not hit.sighting)]
    query = [RankedHit(hit, "query", rank=-number) for number, hit in enumerate(confirmed) if hit.sighting]
    query_terms = [name for name, _ in images]
    query_terms += [short_hit_name(ranked.hit) for ranked in query]
    query_terms += [f"{name}={value}" for name, value in attributes.items()]
    labelled = zip(answer.hits, answer.labels, strict=True)
    ranked_hits = [RankedHit(hit, label, rank) for rank, (hit, label) in enumerate(labelled, start=1)]
    sightings = [ranked for ranked in ranked_hits if ranked.hit.sighting]
    return render(
        "search.html",
        title=f"Search: {' '.join(query_terms)}",
        answer=answer,
        images=images,
        is_untrained=is_untrained,
        query=query,
        crops=[ranked for ranked in ranked_hits if not ranked.hit.sighting],
        sightings=sightings,
        time_lines=time_lines(query + sightings),
        box_in_scene=box_in_scene,
        hit_name=short_hit_name,
    )
