"""The answer to a search, as a page."""

from collections.abc import Mapping, Sequence
from functools import partial

from PIL import Image

from reid_sparse.index import Hit
from reid_sparse.report.hit_words import file_note, name_of, short_paths, span_in_words, tags_in_words
from reid_sparse.report.page import render
from reid_sparse.report.time_line import Listed, box_in_scene, time_lines
from reid_sparse.search import Answer


def render_search(
    answer: Answer,
    images: Sequence[tuple[str, Image.Image]],
    attributes: Mapping[str, str],
    asked_sighting: Hit | None = None,
    is_untrained: bool = False,
) -> str:
    """Returns a page of the hits. It is made to be passed on, so it names only folders that tell two videos apart.

    `images` has the name and the crop of each of the query's.
    """
    hits = [*answer.hits, asked_sighting] if asked_sighting else answer.hits
    name_of_hit = partial(name_of, names=short_paths([hit.path for hit in hits if hit.sighting]))
    asked = [name for name, _ in images]
    asked += [name_of_hit(asked_sighting)] if asked_sighting else []
    asked += [f"{name}={value}" for name, value in attributes.items()]
    ranked = zip(answer.hits, answer.labels, strict=True)
    listed = [Listed(hit, label, rank) for rank, (hit, label) in enumerate(ranked, start=1)]
    sightings = [one for one in listed if one.hit.sighting]
    query = [Listed(asked_sighting, "query", rank=0)] if asked_sighting else []
    return render(
        "search.html",
        title=f"Search: {' '.join(asked)}",
        answer=answer,
        images=images,
        is_untrained=is_untrained,
        query=query,
        crops=[one for one in listed if not one.hit.sighting],
        sightings=sightings,
        time_lines=time_lines(query + sightings),
        box_in_scene=box_in_scene,
        file_note=file_note,
        name_of=name_of_hit,
        span_in_words=span_in_words,
        tags_in_words=tags_in_words,
    )
