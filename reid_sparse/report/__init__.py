"""What a run shows: its closing summary and its HTML page."""

from reid_sparse.report.page import render_report
from reid_sparse.report.ranking import Crop, RankedList, ranked_lists
from reid_sparse.report.summary import summary

__all__ = ["Crop", "RankedList", "ranked_lists", "render_report", "summary"]
