"""From configuration values to the typed settings that the library takes."""

import math
import re
from dataclasses import fields
from typing import Any

from nearlab.errors import InputError, check_choice, check_count
from nearlab.evaluation import Axes, BackendAxes, Scheme
from nearlab.runs import Settings
from nearlab.search import BACKENDS
from nearlab.tables import DataSettings, Layout, Spelling

Values = dict[str, Any]
_DECIMALS = {"comma": ",", "point": ".", ",": ",", ".": "."}
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def flag(values: Values, key: str) -> Any:
    if not isinstance(value := values.get(key), bool | None):
        raise InputError(f"{key} must be true or false, not {value!r}.")
    return value


def text(values: Values, key: str) -> str | None:
    return None if values.get(key) is None else str(values[key])


def _texts(values: Values, key: str) -> tuple[str, ...]:
    value = values.get(key)
    return tuple(map(str, value if isinstance(value, list) else [] if value is None else str(value).split(",")))


def data_settings(values: Values) -> DataSettings:
    separator, decimal = text(values, "data.separator"), values["data.decimal"]
    header = values["data.header"]
    return DataSettings(
        **{key: text(values, f"data.{key}") for key in ("name", "path", "target", "group", "weight", "test")},  # type: ignore[arg-type]
        **{key: _texts(values, f"data.{key}") for key in ("features", "drop", "categorical")},  # type: ignore[arg-type]
        task=values.get("data.task", "auto"),
        queries=values.get("data.queries", 0),
        match_case=bool(flag(values, "data.match_case")),
        layout=Layout(
            _SEPARATORS.get(separator or "", separator),
            text(values, "data.encoding") or "utf-8",
            int(header) if isinstance(header, bool) else header,
            text(values, "data.sheet"),
        ),
        spelling=Spelling(
            decimal and _DECIMALS[check_choice("data.decimal", decimal, _DECIMALS)],
            flag(values, "data.dayfirst"),
            _texts(values, "data.missing"),
        ),
    )


def _axis(key: str, value: Any) -> tuple[Any, ...]:
    """Empty for auto."""
    given = value if isinstance(value, list) else [value]
    if not given or any(isinstance(item, list | dict) for item in given):
        raise InputError(f"{key} must be a value or a flat list of values, not {value!r}.")
    is_auto = given == ["auto"] or (value is None and key != "class_weight")
    return () if is_auto and key not in ("backend.index", "backend.algorithm") else tuple(dict.fromkeys(given))


def _check_factory_strings(indexes: tuple[Any, ...]) -> None:
    """A first stage such as IVF256 is no index by itself: its string was split at the commas."""
    if len(indexes) > 1 and any(
        re.fullmatch(r"(IVF|IMI|PCA|OPQ|RR|Pad|L2norm)[^,]*|RFlat|Refine\(.*", str(i)) for i in indexes
    ):
        whole = ",".join(map(str, indexes))
        raise InputError(f"backend.index was split at its commas. Quote a factory string: \"backend.index='{whole}'\"")


def _backends(names: tuple[str, ...], given: dict[str, tuple[Any, ...]]) -> tuple[BackendAxes, ...]:
    kinds = {name: BACKENDS[check_choice("backend", name, BACKENDS)] for name in names}
    for key in given:
        if not any(key in kind.defaults() for kind in kinds.values()):
            owners = ",".join(name for name, kind in BACKENDS.items() if key in kind.defaults())
            raise InputError(f"No chosen backend has the key backend.{key}. It belongs to backend={owners}.")
    return tuple(
        BackendAxes(name, kind, {key: values for key, values in given.items() if key in kind.defaults()})
        for name, kind in kinds.items()
    )


def run_settings(command: str, values: Values) -> Settings:
    keys = {"reduce": "reduce.name", "dims": "reduce.dims", "backend": "backend.name"}
    named = {field.name: keys.get(field.name, field.name) for field in fields(Axes)}
    axes: Values = {name: _axis(key, values[key]) for name, key in named.items() if key in values}
    if command == "recall":  # without labels, nothing can choose among these
        axes |= {"scaling": axes["scaling"] or ("none",), "k": axes["k"] or (10,)}
    if "class_weight" in axes:
        axes["class_weight"] = tuple(value or "none" for value in axes["class_weight"])
    axes["p"] = tuple(math.inf if p == "inf" else p for p in axes["p"])
    for name in ("weights", "ties", "reduce", "backend", "p", "epsilon", "sigma", "dims"):
        if axes.get(name) == ():
            del axes[name]
    given = {key: value for key, value in values.items() if key.startswith("backend.") and value is not None}
    parameters = {
        key.removeprefix("backend."): _axis(key, value) or (None,)
        for key, value in given.items()
        if key != "backend.name"
    }
    _check_factory_strings(parameters.get("index", ()))
    axes["backend"] = _backends(axes.get("backend", ("exact",)), parameters)
    scheme = {key.removeprefix("cv."): value for key, value in values.items() if key.startswith("cv.")}
    return Settings(
        command,
        data_settings(values),
        Axes(**axes),
        Scheme(**scheme, seed=values["seed"]),
        None if values.get("score") == "auto" else values.get("score"),
        values.get("select", "best"),
        thread_setting(values),
    )


def thread_setting(values: Values) -> int | None:
    return None if values["threads"] is None else check_count("threads", values["threads"])
