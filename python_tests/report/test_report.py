import numpy as np

from reid_sparse.report import ranked_lists, render_report, summary, worst_to_best


def lists_of(run, data, **options):
    scored = run.evaluation
    embeddings, chosen = (scored.query.two_part, scored.gallery.two_part), worst_to_best(scored.two_part, 12)
    return ranked_lists(chosen, scored.two_part, data.splits[1:], embeddings, scored.protocol[2:], **options)


def test_ranked_lists_show_what_was_scored_worst_first(tiny_run, tiny_data):
    lists = lists_of(tiny_run[0], tiny_data, length=1000)
    precisions = [ranked.average_precision for ranked in lists]
    assert precisions == sorted(precisions)
    assert precisions[0] == tiny_run[0].evaluation.two_part.average_precision.min()
    for ranked in lists:
        ranks = np.flatnonzero([crop.identity == ranked.query.identity for crop, _ in ranked.results]) + 1
        assert np.isclose(np.mean(np.arange(1, len(ranks) + 1) / ranks), ranked.average_precision)


def test_users_text_stays_text_and_synthetic_scores_say_so(tiny_run, tiny_data):
    run = tiny_run[0]
    page = render_report(
        run.metrics | {"dataset": "<script>x</script>"}, run.config["recipe"], lists_of(run, tiny_data)
    )
    assert "<script>" not in page and "&lt;script&gt;" in page
    assert page.count("data:image/jpeg") == 12 * 11
    for text in (page, summary(run.metrics)):
        assert "synthetic" in text and f"{run.metrics['flat']['mAP']:.1%}" in text
