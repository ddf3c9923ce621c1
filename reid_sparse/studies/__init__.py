"""The paper's experiments. Each is a module with `study(lab) -> Section`."""

from reid_sparse.studies.lab import Lab
from reid_sparse.studies.runner import STUDIES, run_studies

__all__ = ["STUDIES", "Lab", "run_studies"]
