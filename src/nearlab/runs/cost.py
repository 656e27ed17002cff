"""What a plan will roughly cost, before it runs."""

from nearlab.errors import InputError
from nearlab.evaluation import Plan, Unit
from nearlab.models import MOST_LEVELS, Recipe
from nearlab.runs.memory import free_memory
from nearlab.runs.problem import Problem
from nearlab.search import METRICS, is_sparse, thread_count, usual_width
from nearlab.tables import CATEGORY

_BYTES_A_SPARSE_VALUE = 48  # in a fold's rows, by row and by column, and while those are sorted


def _encoded_width(problem: Problem) -> int:
    """For sparse rows, the values in one."""
    if not (schema := problem.dataset.schema) or schema.is_text:
        return usual_width(problem.dataset.matrix)
    return sum(min(len(c.categories) + 1, MOST_LEVELS) if c.role == CATEGORY else 1 for c in schema.used)


def estimate_seconds(unit: Unit, problem: Problem) -> float:
    fold, width, first = problem.folds[unit.fold], _encoded_width(problem), unit.searches[0]
    index, n_train, n_test = first.setup.index(), len(fold.train), len(fold.test)
    # Tuning asks thousands of queries of its own, and the last points of recall are the dearest.
    targets = [dict(search.parameters).get("target_recall") for search in unit.searches]
    queries = sum((n_test + 6000) * (0.05 / max(1 - target, 0.001)) ** 0.5 if target else n_test for target in targets)
    if is_sparse(problem.dataset.matrix):  # only the columns that two rows share cost anything
        seconds = n_train * (width * 1e-7 + n_test * (problem.shared_columns * 2e-9 + 3e-10))
    else:
        seconds = index.rough_seconds(n_train, width, int(queries), first.ks[-1])
    seconds += n_train * width * 4e-9 * (first.setup.space.recipe != Recipe())
    seconds += min(n_train, 3000) * (width + 200) * 3e-7 * first.setup.space.recipe.is_supervised
    seconds += sum(n_test * len(search) * bool(search.rules) * 1.5e-7 + 0.02 for search in unit.searches)
    return seconds / thread_count()


def check_memory(plan: Plan, problem: Problem) -> None:
    """Refuse a plan whose largest unit cannot fit, naming the key that weighs most."""
    n_test, n_rows, width = max(len(fold.test) for fold in problem.folds), len(problem.dataset), _encoded_width(problem)
    searches, plain = plan.searches, problem.dataset.schema is None
    copies = max(
        problem.dataset.matrix.itemsize if plain and s.setup.space.recipe == Recipe() else 16 for s in searches
    )
    copies = _BYTES_A_SPARSE_VALUE if is_sparse(problem.dataset.matrix) else copies
    whitened = any(METRICS[s.setup.space.metric].learns_covariance for s in searches)
    needs = {
        "k (a smaller largest value)": n_test
        * max(s.ks[-1] for s in searches)
        * (80 if problem.task == "regression" else 48),
        "k or weights (fewer values)": n_test * max(len(s) for s in searches) * (4 if problem.dataset.classes else 24),
        "scaling (none) or data.features (fewer columns)": n_rows * width * copies * 1.3,
        "metric (not mahalanobis)": whitened * (width**2 * 48 + n_rows * width * 8),
        "backend.n_trees": max(dict(s.setup.parameters).get("n_trees", 0) for s in searches) * n_rows * 12,
    }
    if (needed := sum(needs.values())) > (available := free_memory()):
        raise InputError(
            f"The plan needs about {needed / 2**30:,.1f} GB of memory, and {available / 2**30:,.1f} GB is free. "
            f"Change {max(needs, key=needs.__getitem__)}."
        )
