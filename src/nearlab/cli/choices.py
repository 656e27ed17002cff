"""The values that the library has for a key. Asking imports the library, so only `glob()` and completion do."""


def library_choices(key: str) -> list[str]:
    from nearlab import evaluation, search, tables
    from nearlab.models.preprocessing import SCALINGS
    from nearlab.models.weighting import TIES, WEIGHTINGS

    choices = {
        "metric": search.METRICS,
        "scaling": SCALINGS,
        "weights": WEIGHTINGS,
        "ties": TIES,
        "class_weight": ("none", "balanced"),
        "score": evaluation.SCORES,
        "select": evaluation.SELECTIONS,
        "data.task": sorted(set(tables.TASKS.values())),
    }
    return list(choices.get(key, ()))
