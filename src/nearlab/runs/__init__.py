"""Sweeps: the problem, the plan, its execution, and the run's folder."""

from nearlab.evaluation import Unit
from nearlab.runs.cluster import Cluster, send_as_code
from nearlab.runs.comparison import Comparison, Part, check_comparison_folder, claim_comparison_folder, compare_runs
from nearlab.runs.finished import FinishedRun
from nearlab.runs.folder import RunFolder, new_run_path
from nearlab.runs.prediction import explain_row, write_predictions
from nearlab.runs.problem import Problem
from nearlab.runs.records import DataSummary, Verdict
from nearlab.runs.results import pareto_front
from nearlab.runs.run import Outline, Run
from nearlab.runs.serving import open_queries, write_neighbors
from nearlab.runs.settings import Settings
from nearlab.runs.work import Executor, Outcome

__all__ = [
    "Cluster",
    "Comparison",
    "DataSummary",
    "Executor",
    "FinishedRun",
    "Outcome",
    "Outline",
    "Part",
    "Problem",
    "Run",
    "RunFolder",
    "Settings",
    "Unit",
    "Verdict",
    "check_comparison_folder",
    "claim_comparison_folder",
    "compare_runs",
    "explain_row",
    "new_run_path",
    "open_queries",
    "pareto_front",
    "send_as_code",
    "write_neighbors",
    "write_predictions",
]
