"""Sweeps: the problem, the plan, its execution, and the run's folder."""

from nearlab.runs.cluster import Cluster
from nearlab.runs.cost import check_memory, estimate_seconds
from nearlab.runs.folder import RunFolder, new_run_path
from nearlab.runs.new_rows import NewRows
from nearlab.runs.plan import Unit, make_plan, units_of
from nearlab.runs.prediction import explain_row, write_predictions
from nearlab.runs.problem import Problem, load_problem
from nearlab.runs.results import pareto_front
from nearlab.runs.settings import Settings
from nearlab.runs.sweep import Run, describe_problem
from nearlab.runs.work import Executor, Outcome

__all__ = [
    "Cluster",
    "Executor",
    "NewRows",
    "Outcome",
    "Problem",
    "Run",
    "RunFolder",
    "Settings",
    "Unit",
    "check_memory",
    "describe_problem",
    "estimate_seconds",
    "explain_row",
    "load_problem",
    "make_plan",
    "new_run_path",
    "pareto_front",
    "units_of",
    "write_predictions",
]
