"""One run's configuration: as Hydra composed it, as typed settings, and as YAML."""

import copy
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields, is_dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, ListConfig, OmegaConf, open_dict, read_write

from nearlab.cli.composer import Composer, Request, unknown_option
from nearlab.cli.overrides import Argument, as_list, escaped, parse_value
from nearlab.cli.schema import AXIS_GROUPS, SCHEMAS, CommandConfig, Kind, keys_of
from nearlab.errors import InputError, suggest

Tree = dict[str, Any]


@contextmanager
def hydra_view(config: DictConfig) -> Iterator[None]:
    """Let `${hydra:…}` and `HydraConfig.get()` see this config."""
    before = HydraConfig.instance().cfg
    HydraConfig.instance().set_config(config)
    try:
        yield
    finally:
        HydraConfig.instance().cfg = before


def _axis(key: str, value: Any, composer: Composer) -> Any:
    """Text such as `range(1,16)` in a file means what it does on the command line."""
    if isinstance(value, str) and "${" not in value and re.search(r"[,(]|^[\d.]+$", value):
        return parse_value(key, value, composer.choices)
    return value


def _parameter(key: str, value: Any, composer: Composer) -> Any:
    """A backend's text is a sweep only if it is one of numbers: `IVF8,Flat` is a value."""
    is_numbers = isinstance(value, str) and re.fullmatch(r"(range|choice)\(.*|[\d.e-]+(\s*,\s*[\d.e-]+)+", value)
    return _axis(key, value, composer) if is_numbers else value


def option_names(group: str, value: Any, composer: Composer) -> list[str]:
    """The options that `backend` or `reduce` names."""
    value = list(value) if isinstance(value, ListConfig) else _axis(group, value, composer)
    if value in (None, "auto"):
        value = asdict(SCHEMAS[composer.command]())[group]["name"]
    names = list(dict.fromkeys(map(str, as_list(value))))
    for name in (name for name in names if not re.fullmatch(r"[\w-]+", name)):
        raise unknown_option(group, name, composer.choices(group))
    if not names:
        raise InputError(f"{group} has no values.")
    return names


def _as_record(kind: Any, tree: Tree) -> Any:
    nested = {each.name: _as_record(each.type, tree[each.name]) for each in fields(kind) if is_dataclass(each.type)}
    return kind(**tree | nested)


def _one_or_list(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values


@dataclass
class Composed:
    composer: Composer
    request: Request
    shared: DictConfig  # what Hydra composed, for all runs with these options
    own_values: dict[str, Any]  # of the swept keys that are not groups
    varied: dict[str, Any]  # of all swept keys
    arguments: list[Argument]  # with one value for each swept key
    typed_keys: frozenset[str]  # those on the command line
    number: int = 0  # among the command's runs
    is_multirun: bool = False

    @cached_property
    def config(self) -> DictConfig:
        """With Hydra's own node, as a callback or a launcher sees it."""
        config = copy.deepcopy(self.shared)
        hydra = config.hydra
        with self.composer.worded_errors(), read_write(hydra), open_dict(hydra):
            for key, value in self.own_values.items():
                OmegaConf.update(config, key, value)
            lines = {each.key: str(each) for each in self.arguments if not re.match("hydra[./]", each.key)}
            naming = hydra.job.config.override_dirname
            named = sorted(line for key, line in lines.items() if key not in naming.exclude_keys)
            hydra.job.override_dirname = escaped(naming.item_sep.join(named).replace("=", naming.kv_sep))
            hydra.overrides.task = escaped(list(lines.values()))
            hydra.job.id = hydra.job.num = self.number
            hydra.runtime.choices.update({group: ",".join(names) for group, names in self.request.axis_options.items()})
            hydra.sweeper.params = None
            hydra.mode = RunMode.MULTIRUN if self.is_multirun else RunMode.RUN
        return config

    @contextmanager
    def resolving(self) -> Iterator[DictConfig]:
        """Interpolations resolve within this, and fail on one line."""
        with self.composer.worded_errors(), hydra_view(self.config):
            yield self.config

    def get(self, key: str) -> Any:
        with self.resolving() as config:
            value = OmegaConf.select(config, key)
            return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value

    def set_folder(self, folder: Path) -> None:
        with read_write(self.config.hydra):
            self.config.hydra.runtime.output_dir = escaped(str(folder.absolute()))

    def tree(self, resolve: bool = True) -> Tree:
        """Every key but Hydra's own, with each axis as a value or a list."""
        with self.resolving() as config:
            keys = [str(key) for key in config if key != "hydra"]
            tree: Any = OmegaConf.to_container(OmegaConf.masked_copy(config, keys), resolve=resolve)
        for key in (key for key, kind in keys_of(self.composer.command).items() if kind is Kind.AXIS):
            if key not in AXIS_GROUPS:
                parent, _, name = key.rpartition(".")
                node = tree[parent] if parent else tree
                node[name] = _axis(key, node[name], self.composer)
        if "backend" in tree:
            self._settle_data(tree["data"])
            self._settle_reduce(tree["reduce"], tree.pop("reductions"))
            self._settle_backends(tree)
        return dict(tree)

    @cached_property
    def settings(self) -> CommandConfig:
        record: CommandConfig = _as_record(SCHEMAS[self.composer.command], self.tree())
        return record

    def _settle_data(self, data: Tree) -> None:
        if data["path"] and data["name"] and {"data", "data.path"} <= self.typed_keys:
            raise InputError("data names a bundled set, and data.path a file. Give one of them.")
        if data["path"]:
            data["name"] = None

    def _settle_reduce(self, reduce: Tree, files: Tree) -> None:
        """A plan tries each method with each `dims`, so the options must come to that."""
        options = []
        for name in self.request.axis_options["reduce"]:
            if name not in files:
                raise unknown_option("reduce", name, self.composer.choices("reduce"))
            own_dims = _axis("reduce.dims", files[name]["dims"], self.composer)
            dims = own_dims if reduce["dims"] is None else reduce["dims"]
            options += [(method, each) for method in as_list(files[name]["name"]) for each in as_list(dims)]
        methods = list(dict.fromkeys(str(method) for method, _ in options))
        reducing = [pair for pair in options if pair[0] != "none"]
        sizes = list({repr(dims): dims for _, dims in reducing or options}.values())
        if any((method, dims) not in reducing for method in set(methods) - {"none"} for dims in sizes):
            raise InputError("The options of reduce differ in both name and dims. Set reduce.dims, or run them apart.")
        reduce |= {"name": _one_or_list(methods), "dims": _one_or_list(sizes)}

    def _settle_backends(self, tree: Tree) -> None:
        names, files = self.request.axis_options["backend"], tree["backends"]
        for key in self.typed_keys:
            if key.startswith("backends.") and key.split(".")[1] not in names:
                raise InputError(f"{key} does not apply: the backends are {', '.join(names)}.")
        for name in (name for name in names if "_target_" not in files.get(name, ())):
            options = self.composer.choices("backend")
            if name in options:
                raise InputError(f"The file of backend {name!r} needs _target_: module.Class, or a defaults list.")
            raise unknown_option("backend", name, options)
        tree["backends"] = {name: files[name] for name in names}
        for node in (tree["backend"], *tree["backends"].values()):
            node |= {key: _parameter(f"backend.{key}", value, self.composer) for key, value in node.items()}
        tree["backend"]["name"] = _one_or_list(list(names))

    def as_yaml(self, part: str = "job", package: str | None = None, resolve: bool = False) -> str:
        """What `--cfg` prints."""
        tree = self.tree(resolve) if part != "hydra" else {}
        if part != "job":
            with self.resolving() as config:
                hydra: Any = OmegaConf.to_container(config.hydra, resolve=resolve)
            tree = {"hydra": {key: value for key, value in hydra.items() if not key.endswith("help")}} | tree
        node: Any = escaped(tree) if resolve else tree
        for name in package.split(".") if package and package != "_global_" else ():
            if not isinstance(node, dict) or name not in node:
                hint = suggest(name, node) if isinstance(node, dict) else ""
                raise InputError(f"There is no package {package!r} in --cfg {part}. {hint}".strip())
            node = node[name]
        if not isinstance(node, dict | list):
            return f"{node}\n"
        return (f"# @package {package}\n" if package else "") + OmegaConf.to_yaml(node)
