"""From a command's structured config to the settings that the library takes."""

import math
from dataclasses import asdict, fields, replace
from typing import Any

from nearlab.cli.overrides import as_list
from nearlab.cli.schema import CommandConfig, FileConfig, PlanConfig, RecallConfig, SweepConfig
from nearlab.errors import InputError, check_choice, check_count
from nearlab.evaluation import Axes, BackendAxes, Scheme
from nearlab.runs import Settings
from nearlab.tables import DataSettings, Layout, Spelling

_DECIMALS = {"comma": ",", "point": ".", ",": ",", ".": "."}
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def texts(value: Any) -> tuple[str, ...]:
    return tuple(map(str, value if isinstance(value, list) else [] if value is None else str(value).split(",")))


def data_settings(data: FileConfig) -> DataSettings:
    """A key with the name of a field of `DataSettings` is that field."""
    given = {each.name: getattr(data, each.name) for each in fields(DataSettings) if hasattr(data, each.name)}
    given |= {name: texts(given.get(name)) for name in ("features", "drop", "categorical", "text")}
    given["match_case"] = bool(given.get("match_case"))
    return DataSettings(
        **given,
        layout=Layout(
            _SEPARATORS.get(data.separator or "", data.separator),
            data.encoding or "utf-8",
            None if data.header is None else int(data.header),
            data.sheet,
        ),
        spelling=Spelling(
            data.decimal and _DECIMALS[check_choice("data.decimal", data.decimal, _DECIMALS)],
            data.dayfirst,
            texts(data.missing),
        ),
    )


def _axis(key: str, value: Any) -> tuple[Any, ...]:
    """Empty for auto."""
    given = as_list(value)
    if not given or any(isinstance(item, list | dict) for item in given):
        raise InputError(f"{key} must be a value or a flat list of values, not {value!r}.")
    if key == "class_weight":
        given = [each or "none" for each in given]
    if key == "p":
        given = [math.inf if each == "inf" else each for each in given]
    return (
        ()
        if (given == ["auto"] and key != "threshold") or (value is None and key != "class_weight")
        else tuple(dict.fromkeys(given))
    )


def _axes(config: PlanConfig, backends: tuple[BackendAxes, ...]) -> Axes:
    """A key with the name of a field of `Axes` is that field."""
    given = {each.name: getattr(config, each.name) for each in fields(Axes) if hasattr(config, each.name)}
    given |= {"reduce": config.reduce.name, "dims": config.reduce.dims}
    axes = {name: _axis(name, value) for name, value in given.items() if name != "backend"}
    if isinstance(config, RecallConfig):  # without labels, nothing can choose among these
        axes |= {name: axes[name] or (getattr(RecallConfig(), name),) for name in ("scaling", "k")}
    chosen: dict[str, Any] = {name: values for name, values in axes.items() if values}
    return Axes(**chosen, backend=backends)


def run_settings(command: str, config: PlanConfig, backends: tuple[BackendAxes, ...]) -> Settings:
    data, axes, threads = data_settings(config.data), _axes(config, backends), thread_setting(config)
    if isinstance(config, RecallConfig):
        settings = Settings(command, data, axes, Scheme(seed=config.seed), threads=threads)
        is_default = config.backend == RecallConfig().backend
        return replace(settings, save_index=config.save_index, has_default_backends=is_default)
    assert isinstance(config, SweepConfig)
    scheme, score = Scheme(**asdict(config.cv), seed=config.seed), None if config.score == "auto" else config.score
    return Settings(command, data, axes, scheme, score, config.select, threads, baselines=config.baselines)


def thread_setting(config: CommandConfig) -> int | None:
    return None if config.threads is None else check_count("threads", config.threads)
