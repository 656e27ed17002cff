"""One composition by Hydra: the search path, the primary config, and its errors on one line."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from hydra import compose, initialize
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, InterpolationResolutionError, OmegaConfBaseException

from nearlab.cli import hydra_private, hydra_settings
from nearlab.cli.choices import library_choices
from nearlab.cli.overrides import escaped
from nearlab.cli.schema import AXIS_GROUPS, GROUPS, SCHEMAS, Kind, keys_of, short_key, unknown_key
from nearlab.cli.sources import SOURCES, SUFFIXES, ExperimentFile
from nearlab.errors import InputError, suggest

_PACKAGE = Path(__file__).parents[1]
# A wheel carries copies; an editable install reads the checkout.
HOME = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parents[1]
PRIMARY = "nearlab_command"


@contextmanager
def hydra_session() -> Iterator[None]:
    hydra_private.keep_parser_assertions()
    for source in SOURCES:
        Plugins.instance().register(source)
    with initialize(config_path=None, job_name="nearlab", version_base="1.3"), hydra_settings.restoring_logging():
        # One moment for all of a command's runs, so that they agree on their folder.
        OmegaConf.register_new_resolver("now", datetime.now().strftime, replace=True)
        yield


def unknown_option(group: str, name: str, options: Sequence[str]) -> InputError:
    hint = f"For a file, use data.path={name}." if group == "data" and "." in name else suggest(name, options)
    return InputError(f"Unknown {group} {name!r}. {hint}")


@dataclass(frozen=True)
class Request:
    """What Hydra is asked to compose."""

    experiment: str | None  # an option, or a file's path
    axis_options: Mapping[str, Sequence[str]]  # for backend and reduce
    last_groups: Sequence[str]  # those chosen on the command line, whose files therefore override an experiment
    overrides: Sequence[str]


@dataclass
class Composer:
    """Composes one command's configs, within a `hydra_session`."""

    command: str
    config_dirs: Sequence[str] = ()
    config_name: str | None = None
    search_path: Sequence[str] = ()  # of `hydra.searchpath`

    def __post_init__(self) -> None:
        folders = [entry.removeprefix("file://") for entry in self.search_path]
        self._packages = [entry for entry in folders if "://" in entry]
        self._folders = [*self.config_dirs, *(entry for entry in folders if "://" not in entry)]
        for folder in self._folders:
            if not Path(folder).is_dir():
                raise InputError(f"There is no config folder {folder!r}.")
        for name, config in [("hydra", hydra_settings.DEFAULTS), (self.command, SCHEMAS[self.command])]:
            ConfigStore.instance().store(name, config, "nearlab", "_global_", "nearlab")
        self._last: tuple[Request, DictConfig] | None = None
        self._store_primary(Request(None, {}, (), ()))

    def _search_path(self, experiment_file: Path | None) -> list[str]:
        """The user's files hide ours of the same name."""
        places = [("experiment", experiment_file)] if experiment_file else []
        places += [("nearlab", Path(folder)) for folder in self._folders]
        places += [("experiments", Path("experiments")), ("experiments", HOME / "experiments")]
        places += [("nearlab", HOME / "conf")]
        places += [("experiments", experiment_file.parent)] if experiment_file else []
        return [f"{scheme}://{place.absolute()}" for scheme, place in places] + self._packages

    def _store_primary(self, request: Request) -> None:
        """Later entries override earlier ones: the schema, the groups, --config-name, the experiment."""
        experiment, file = request.experiment, None
        if experiment and (path := Path(experiment).expanduser()).is_file():
            experiment, file = ExperimentFile.option(experiment), path
        elif experiment and experiment.endswith(SUFFIXES):
            raise InputError(f"There is no experiment file {experiment!r}.")
        groups = GROUPS.get(self.command, {})
        defaults: list[Any] = ["nearlab/hydra", f"nearlab/{self.command}", "_self_"]
        for group, names in request.axis_options.items():  # optional, as an experiment may define one itself
            defaults += [{f"optional {group}@{AXIS_GROUPS[group]}.{name}": name} for name in names]
        defaults += [{group: option} for group, option in groups.items() if group not in request.last_groups]
        defaults += [self.config_name] if self.config_name else []
        defaults += [{"experiment": experiment}]
        defaults += [{group: option} for group, option in groups.items() if group in request.last_groups]
        primary = {"defaults": defaults, "hydra": {"searchpath": escaped(self._search_path(file))}}
        ConfigStore.instance().store(PRIMARY, primary, provider="nearlab")

    def options(self, group: str, kind: ObjectType = ObjectType.CONFIG) -> list[str]:
        return GlobalHydra.instance().config_loader().get_group_options(group, kind, PRIMARY)

    def choices(self, key: str) -> list[str]:
        """A group's options, or the library's values for another key."""
        if key in AXIS_GROUPS or keys_of(self.command).get(key, Kind.GROUP) is Kind.GROUP:
            return sorted(self.options(key), key=lambda name: name not in ("exact", "none"))
        return library_choices(key)

    def compose(self, request: Request) -> DictConfig:
        if self._last is None or self._last[0] != request:
            with self.worded_errors():
                self._store_primary(request)
                config = compose(PRIMARY, list(request.overrides), return_hydra_config=True)
            hydra_settings.check_groups(config)
            config.hydra.job.config_name = self.config_name or self.command
            self._last = request, config
        return self._last[1]

    def show_info(self, topic: str, request: Request) -> None:
        with self.worded_errors():
            self._store_primary(request)
            hydra_private.show_info(topic, PRIMARY, list(request.overrides))

    @contextmanager
    def worded_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except MissingConfigException as error:
            group, _, name = str(error.missing_cfg_file).rpartition("/")
            raise unknown_option(group or "config", name, self.options(group)) from None
        except RecursionError:
            raise InputError("A config's defaults list leads back to itself. Give the file another name.") from None
        except (HydraException, OmegaConfBaseException, ValueError, KeyError) as error:
            raise self._worded(error) from None

    def _worded(self, error: BaseException) -> InputError:
        source = re.match(r"In ('[^']*')", str(error))
        where = f" in {source[1]}" if source else ""
        cause = error
        while not isinstance(cause, OmegaConfBaseException) and (inner := cause.__cause__ or cause.__context__):
            cause = inner
        if not isinstance(cause, OmegaConfBaseException) or not cause.full_key:
            is_variable = type(error) is KeyError  # of hydra.job.env_copy
            return InputError(f"The environment has no {error}." if is_variable else " ".join(str(error).split()))
        key = short_key(str(cause.full_key))
        is_unknown = isinstance(cause, ConfigKeyError | ConfigAttributeError)
        if is_unknown and not isinstance(cause, InterpolationResolutionError) and not key.startswith("hydra."):
            return unknown_key(key, self.command, where)
        hint = f" To add a key, write +{key}." if is_unknown and not source else ""
        return InputError(f"Cannot use {key}{where}: {str(cause).splitlines()[0].rstrip('.')}.{hint}")
