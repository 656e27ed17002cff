"""Config sources: Hydra reads YAML files through these, which add what the command line allows.

- `cv.folds: 3` is `cv: {folds: 3}`.
- `data: wine` chooses an option, as `override /data: wine` does in a defaults list.
- A list under a key that takes one value, as in `seed: [0, 1]`, goes to `hydra.sweeper.params`.
- Only the files of data, cv, reduce, backend and hydra have a package other than `_global_`.
"""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from nearlab.cli import hydra_settings
from nearlab.cli.overrides import PLAIN_NAME, Argument, as_list, written
from nearlab.cli.schema import AXIS_GROUPS, SCHEMAS, Kind, keys_of, short_key
from nearlab.errors import InputError

SUFFIXES = (".yaml", ".yml")
UNSET = ""  # in `hydra.sweeper.params`: a later file has given the key a value
_GLOBAL = "_global_"
_PARAMS = "hydra.sweeper.params"
_KINDS = {key: kind for command in SCHEMAS for key, kind in keys_of(command).items()}
_CHOICE = re.compile(r"(?:override )?/?(data|cv|reduce|backend|experiment)")


def leaves(tree: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _check(tree: dict[Any, Any], package: str, where: str) -> None:
    """Refuse what Hydra would accept and then change or ignore."""
    for key, value in leaves(tree, "" if package == _GLOBAL else f"{package}."):
        if key.startswith("hydra."):
            hydra_settings.check_setting(key, value, where)
        elif _KINDS.get(key) in (Kind.TEXT, Kind.TEXTS) and any(isinstance(each, bool) for each in as_list(value)):
            raise InputError(f"YAML reads the value of {key}{where} as {value}. Put it in quotes.")


def _is_sweep(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, str) and "${" not in value and bool(re.search("[,(]", value)))


def _as_argument(value: Any) -> str:
    return value if isinstance(value, str) else written(value)


class _GlobalFile:
    """A file of the package `_global_`, put in Hydra's own terms."""

    def __init__(self, tree: dict[Any, Any]) -> None:
        self._config = OmegaConf.create()
        self._defaults: list[Any] = []
        self._options: dict[str, str | None] = {}  # by group
        self._params: dict[str, str] = {}
        for entry in as_list(tree.pop("defaults", None) or []):
            if isinstance(entry, dict) and len(entry) == 1 and (choice := _CHOICE.fullmatch(str(*entry))):
                self._set(choice[1], *entry.values())  # each command's own list has these groups already
            else:
                self._defaults.append(entry)
        # Hydra's node stays whole, as a logger's name may hold dots.
        for key, value in (tree.pop("hydra") if isinstance(tree.get("hydra"), dict) else {}).items():
            OmegaConf.update(self._config, f"hydra.{key}", value)
        for key, value in leaves(tree):
            self._set(key, value)

    def _set(self, key: str, value: Any) -> None:
        name = short_key(key)
        kind = _KINDS.get(name)
        if kind and name != "experiment":
            self._params[name] = UNSET
        if name == "experiment":
            self._defaults[:0] = [f"/experiment/{option}" for option in as_list(value) if option]
        elif kind is Kind.GROUP and (value is None or PLAIN_NAME.fullmatch(str(value))):
            self._options[name] = value and str(value)
        elif kind is Kind.GROUP or (kind is Kind.SETTING and _is_sweep(value)):
            self._params[name] = _as_argument(value)
        elif key != "hydra":
            OmegaConf.update(self._config, f"{name}.name" if name in AXIS_GROUPS else name, value)

    def config(self) -> DictConfig:
        own = OmegaConf.select(self._config, _PARAMS)
        for key, value in leaves(OmegaConf.to_container(own) if own else {}):  # type: ignore[arg-type]
            name = Argument.read(key).key
            self._params[name if name in _KINDS else key] = _as_argument(value)
        OmegaConf.update(self._config, _PARAMS, self._params, merge=False)
        overrides = [{f"override /{group}": option} for group, option in self._options.items()]
        self._config.defaults = self._defaults + overrides
        return self._config


class ConfigFolder(ConfigSource):
    """A folder with a subfolder for each group."""

    @staticmethod
    def scheme() -> str:
        return "nearlab"

    def _place(self, config_path: str) -> Path | None:
        """A folder that happens to be called `out` or `model` must not turn that key into a group."""
        is_key = _KINDS.get(config_path, Kind.GROUP) is not Kind.GROUP and config_path not in AXIS_GROUPS
        return None if is_key and Path(self.path, config_path).is_dir() else Path(self.path, config_path)

    def _file(self, config_path: str) -> Path | None:
        place = self._place(config_path)
        endings = [""] if config_path.endswith(SUFFIXES) else SUFFIXES
        return next((file for end in endings if place and (file := Path(f"{place}{end}")).is_file()), None)

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        return (place := self._place(config_path)) is not None and place.is_dir()

    def is_config(self, config_path: str) -> bool:
        return self._file(config_path) is not None

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        place = self._place(config_path)
        entries = sorted(place.iterdir()) if place else []
        groups = [entry.name for entry in entries if entry.is_dir() and any(entry.glob("*.y*ml"))]
        configs = [entry.stem for entry in entries if entry.suffix in SUFFIXES]
        return groups * (results_filter != ObjectType.CONFIG) + configs * (results_filter != ObjectType.GROUP)

    def load_config(self, config_path: str) -> ConfigResult:
        file = self._file(config_path)
        assert file is not None, "Hydra asks is_config first"
        try:
            text = file.read_text(encoding="utf-8-sig")
            header, tree = self._get_header_dict(text), OmegaConf.to_container(OmegaConf.load(io.StringIO(text)))
            if not isinstance(tree, dict):
                raise ValueError("it must hold key: value lines")
            group = config_path.rpartition("/")[0]
            if group.partition("/")[0] not in ("data", "cv", "hydra", *AXIS_GROUPS):
                header["package"] = header["package"] or _GLOBAL
            package = header["package"] or group.replace("/", ".")
            _check({key: value for key, value in tree.items() if key != "defaults"}, package, f" in {str(file)!r}")
            config = _GlobalFile(tree).config() if package == _GLOBAL else OmegaConf.create(tree)
        except InputError:
            raise
        except (yaml.YAMLError, OSError, ValueError, OmegaConfBaseException) as error:
            raise InputError(f"{str(file)!r} is not a valid config: {' '.join(str(error).split())}") from None
        return ConfigResult(self.provider, self.full_path(), config, header)


class Experiments(ConfigFolder):
    """A folder whose files are the options of `experiment`."""

    @staticmethod
    def scheme() -> str:
        return "experiments"

    def _place(self, config_path: str) -> Path | None:
        group, _, name = config_path.partition("/")
        return Path(self.path, name) if group == "experiment" else None


class ExperimentFile(ConfigFolder):
    """The file of `experiment=PATH.yaml`, as one more option."""

    @staticmethod
    def scheme() -> str:
        return "experiment"

    @staticmethod
    def option(path: str) -> str:
        """The suffix is part of it, so that the file can extend an experiment of the same name."""
        return re.sub(r"\W", "_", Path(path).name)

    def _place(self, config_path: str) -> None:
        return None

    def _file(self, config_path: str) -> Path | None:
        return Path(self.path) if config_path == f"experiment/{self.option(self.path)}" else None


SOURCES = (ConfigFolder, Experiments, ExperimentFile)
