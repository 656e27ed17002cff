"""The values that the library has for a key. Asking imports the library, so only `glob()` and completion do."""


def library_choices(key: str) -> list[str]:
    from nearlab import evaluation, models, search, tables

    choices = {
        "metric": search.METRICS,
        "scaling": models.SCALINGS,
        "weights": models.WEIGHTINGS,
        "ties": models.TIES,
        "class_weight": ("none", "balanced"),
        "score": evaluation.SCORES,
        "select": evaluation.SELECTIONS,
        "data.task": sorted(set(tables.TASKS.values())),
    }
    return list(choices.get(key, ()))
