"""Small data sets that need no download."""

import pandas as pd

from nearlab.errors import InputError, Remedy, suggest

TASKS = {
    "digits": "classification",
    "iris": "classification",
    "wine": "classification",
    "breast_cancer": "classification",
    "diabetes": "regression",
    "students": "classification",
}


def bundled_table(name: str) -> pd.DataFrame:
    """The target is the last column."""
    if name not in TASKS:
        cause = f"There is no bundled data set {name!r}."
        if "." in str(name):
            raise InputError(cause, Remedy("path", name, "for a file"))
        raise InputError(f"{cause} {suggest(name, TASKS)}")
    if name == "students":
        results = ["Fail", "Fail", "Pass", "Pass", "Pass", "Fail"]
        return pd.DataFrame({"study": [2, 3, 8, 7, 6, 1], "sleep": [9, 8, 7, 8, 6, 7], "result": results})
    from sklearn import datasets

    return getattr(datasets, f"load_{name}")(as_frame=True).frame
