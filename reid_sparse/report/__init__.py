"""What a run, a study and a search show: summaries and HTML pages."""

from reid_sparse.report.page import render, render_report
from reid_sparse.report.ranking import RankedList, ranked_lists, worst_to_best
from reid_sparse.report.summary import summary

__all__ = ["RankedList", "ranked_lists", "render", "render_report", "summary", "worst_to_best"]
