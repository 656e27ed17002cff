"""Composing the configuration with Hydra.

Hydra's own sweeper starts a job for every combination. Here a swept axis stays a list within one job,
and only keys that change the data or the folds make several jobs.
"""

import itertools
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from nearlab.cli.overrides import TEXT_KEYS, TEXT_LISTS, Sweep, parse_value
from nearlab.errors import InputError, suggest

_PACKAGE = Path(__file__).parents[1]
# A wheel carries copies; an editable install reads the checkout.
HOME = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parents[1]
GROUPS = ("data", "cv", "reduce", "backend")  # `cv=loo` sets `cv.name`
CHOICES = {
    "data.name": ("digits", "iris", "wine", "breast_cancer", "diabetes", "students"),
    "cv.name": ("auto", "kfold", "loo", "group", "time", "holdout"),
    "reduce.name": ("none", "pca", "select"),
    "backend.name": tuple(sorted((path.stem for path in (HOME / "conf/backend").glob("*.yaml")), key="exact".__ne__)),
    "metric": ("euclidean", "manhattan", "cosine", "mahalanobis", "minkowski", "chebyshev"),
    "scaling": ("none", "standard", "minmax", "robust"),
    "weights": ("uniform", "distance", "gaussian"),
    "ties": ("share", "first"),
    "class_weight": ("none", "balanced"),
}
AXES = ("k", "weights", "ties", "class_weight", "epsilon", "sigma", "metric", "p", "scaling", "reduce", "backend")
_ALIASES = {"hydra.run.dir": "out", "hydra.sweep.dir": "out"}
_MOST_JOBS = 1000


def escaped(value: Any) -> Any:
    """Text that OmegaConf will read back as it is, and not as an interpolation."""
    if isinstance(value, list):
        return [escaped(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _flat(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


@dataclass
class Job:
    values: dict[str, Any]  # by dotted key
    composed: DictConfig  # with Hydra's own settings
    part: str = ""  # names its folder within `out`, where one command makes several runs
    varied: dict[str, Any] = field(default_factory=dict)

    def as_yaml(self, part: str = "job") -> str:
        tree = OmegaConf.create({"hydra": self.composed.hydra} if part != "job" else {})
        for key, value in self.values.items() if part != "hydra" else ():
            OmegaConf.update(tree, key, escaped(value))
        return OmegaConf.to_yaml(tree)


@contextmanager
def hydra_session() -> Iterator[None]:
    for group in GROUPS[:-1]:
        for name in CHOICES[f"{group}.name"]:
            ConfigStore.instance().store(name, {"name": name}, group)
    with initialize_config_dir(str(HOME / "conf"), job_name="nearlab", version_base="1.3"):
        yield


def _experiments(config_dir: str | None) -> dict[str, Path]:
    """The user's own files hide ours of the same name."""
    folders = [HOME / "experiments", Path("experiments"), *([Path(config_dir, "experiment")] if config_dir else [])]
    return {path.stem: path for folder in folders for path in sorted(folder.glob("*.y*ml"))}


def _read_experiment(path: Path) -> dict[str, Any]:
    """`cv: loo` and `cv.folds: 3` mean what they do on the command line."""
    try:
        tree: Any = OmegaConf.to_container(OmegaConf.load(path))
    except (yaml.YAMLError, OSError, UnicodeError, OmegaConfBaseException) as error:
        raise InputError(f"{str(path)!r} is not a valid experiment: {' '.join(str(error).split())}") from None
    if not isinstance(tree, dict):
        raise InputError(f"{str(path)!r} is not a valid experiment: it must hold key: value lines.")
    nested: dict[str, Any] = {}
    for key, value in _flat(tree).items():
        *parents, last = (f"{key}.name" if key in GROUPS else key).split(".")
        if key != "hydra":
            reduce(lambda node, parent: node.setdefault(parent, {}), parents, nested)[last] = value
    return nested


def _register_experiment(name: str, config_dir: str | None) -> list[str]:
    """Store the file as the group's choice, and return the overrides in its `hydra.sweeper.params`."""
    known = _experiments(config_dir)
    path = known.get(name, Path(name).expanduser())
    if not path.is_file():
        raise InputError(f"There is no experiment {name!r}. {suggest(name, known)}")
    tree = _read_experiment(path)
    sweeps = tree.get("hydra", {}).get("sweeper", {}).pop("params", None) or {}
    ConfigStore.instance().store("chosen", tree, "experiment", package="_global_")
    for parent in (entry for entry in tree.get("defaults", ()) if isinstance(entry, str) and entry in known):
        ConfigStore.instance().store(parent, _read_experiment(known[parent]), "experiment", package="_global_")
    return [f"{key}={value}" for key, value in _flat(sweeps).items()]


def _split(override: str) -> tuple[str, str]:
    key, equals, text = override.partition("=")
    key = key.strip().lstrip("+~")
    return f"{key}.name" if key in GROUPS else _ALIASES.get(key, key), text if equals and override[0] != "~" else "null"


def _known_keys(command: str) -> set[str]:
    files = [HOME / "conf" / f"{name}.yaml" for name in ("reading", "config" if command == "sweep" else command)]
    keys = {key for path in files for key in _flat(yaml.safe_load(path.read_text(encoding="utf-8")))}
    for path in (HOME / "conf/backend").glob("*.yaml") if command in ("sweep", "recall") else ():
        keys |= set(_flat(yaml.safe_load(path.read_text(encoding="utf-8")), "backend."))
    return keys - {"defaults"}


def _check_key(key: str, known: set[str], command: str) -> None:
    if key not in known:
        shown = [name.removesuffix(".name") for name in sorted(known)]
        by_ending = [name for name in shown if name.endswith(f".{key}")]
        hint = (
            f"Did you mean {by_ending[0]!r}?"
            if by_ending
            else suggest("k" if key == "n_neighbors" else key, [*shown, "experiment"])
        )
        where = "" if command == "sweep" else f" for nearlab {command}"
        raise InputError(f"Unknown key {key.removesuffix('.name')!r}{where}. {hint}")


def _compose(command: str, overrides: list[str], experiment: str | None, config_dir: str | None) -> Job:
    for_hydra = [override for override in overrides if re.match(r"hydra[./]", _split(override)[0])]
    own = [_split(override) for override in overrides if override not in for_hydra]
    if experiment:
        own = [*map(_split, _register_experiment(experiment, config_dir)), *own]
        for_hydra.insert(0, "+experiment=chosen")
    if config_dir:
        for_hydra.append(f"hydra.searchpath=[{quoted(f'file://{Path(config_dir).resolve()}')}]")
    known, given = _known_keys(command), {}
    for key, text in own:
        if key != "experiment":
            _check_key(key, known, command)
            given[key] = parse_value(key, text, CHOICES.get(key, ()))
    try:
        composed = compose("config" if command == "sweep" else command, for_hydra, return_hydra_config=True)
        job = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
        for key, value in given.items():  # so that an experiment's interpolations see the command line
            plain = list(value) if isinstance(value, list) else value
            OmegaConf.update(job, key, escaped(plain) if key in TEXT_KEYS | TEXT_LISTS else plain, force_add=True)
        tree: Any = OmegaConf.to_container(job, resolve=True)
    except (HydraException, OmegaConfBaseException) as error:
        raise InputError(" ".join(str(error.__cause__ or error).split("Config search path")[0].split())) from None
    values = _flat(tree)
    for key, value in values.items():
        _check_key(key, known, command)
        if key in TEXT_KEYS:
            if isinstance(value, bool):
                raise InputError(f"YAML reads the value of {key} as {value}. Put it in quotes.")
        elif key not in {*given, *TEXT_LISTS, "backend.index"} and isinstance(value, str) and re.search("[,(]", value):
            values[key] = parse_value(key, value, CHOICES.get(key, ()))  # a file may sweep as the command line does
            values[key] = list(values[key]) if isinstance(values[key], list) else values[key]
    if given.get("data.name") and given.get("data.path"):
        raise InputError("data names a bundled set, and data.path a file. Give one of them.")
    if given.get("data.name") and "data.path" not in given:
        values["data.path"] = None
    if values["data.path"] and "data.name" in values:
        values["data.name"] = None
    return Job(values, composed)


def _is_folded(key: str) -> bool:
    """Whether a list under this key stays within one run."""
    return key in TEXT_LISTS or key.partition(".")[0] in AXES


def compose_jobs(command: str, overrides: list[str], config_dir: str | None) -> list[Job]:
    experiments = [text for key, text in map(_split, overrides) if key == "experiment"]
    chosen = parse_value("experiment", experiments[-1], list(_experiments(config_dir))) if experiments else None
    jobs = []
    for experiment in chosen if isinstance(chosen, Sweep) else [chosen]:
        job = _compose(command, overrides, experiment and str(experiment), config_dir)
        outer = {key: values for key, values in job.values.items() if isinstance(values, list) and not _is_folded(key)}
        most = _MOST_JOBS if command in ("sweep", "recall") else 1
        if not 1 <= math.prod(map(len, outer.values())) <= most:
            raise InputError(f"Give {' and '.join(outer)} fewer values: each combination is a run of its own.")
        for values in itertools.product(*outer.values()):
            own = dict(zip(outer, values, strict=True))
            varied = ({"experiment": experiment} if isinstance(chosen, Sweep) else {}) | own
            part = "_".join(f"{key.removesuffix('.name')}-{value}" for key, value in varied.items())
            named = {key.removesuffix(".name"): value for key, value in varied.items()}
            jobs.append(Job(job.values | own, job.composed, re.sub(r"[^\w.-]", "-", part), named))
    return jobs
