"""What a run, a study and a search show: summaries and HTML pages."""

from reid_sparse.report.export_text import clip_notes, export_warning
from reid_sparse.report.heatmap import overlay
from reid_sparse.report.hit_text import file_note, format_tags, format_time
from reid_sparse.report.page import TEMPLATE_HELPERS, render, render_report
from reid_sparse.report.ranked_queries import RankedList, ranked_lists, worst_to_best
from reid_sparse.report.run_comparison import RunScores, comparison_table, read_scores
from reid_sparse.report.search_page import render_search
from reid_sparse.report.section import Section
from reid_sparse.report.summary import attribute_table, data_name, summary

__all__ = ["RankedList", "ranked_lists", "render", "render_report", "summary", "worst_to_best"]
