"""From a command's arguments to its runs.

Hydra's own sweeper starts a job for every combination. Here an axis stays a list within one run, and only the keys
that change the data or the folds make several. Hydra composes again only for another option of a group.
"""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from hydra.core.object_type import ObjectType
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from nearlab.cli import hydra_settings
from nearlab.cli.composed import Composed, hydra_view, option_names
from nearlab.cli.composer import Composer, Request
from nearlab.cli.overrides import PLAIN_NAME, Argument, escaped, free_text, free_texts, parse_value, written
from nearlab.cli.schema import AXIS_GROUPS, GROUPS, SCHEMAS, Kind, is_backend_parameter, keys_of, kind_of, unknown_key
from nearlab.cli.sources import UNSET, leaves
from nearlab.errors import InputError

MOST_RUNS = 1000

Arguments = dict[str, Argument]  # by key


class Sweeper:
    """Within a `hydra_session`."""

    def __init__(
        self, command: str, overrides: Sequence[str], config_dirs: Sequence[str] = (), config_name: str | None = None
    ) -> None:
        self.command = command
        self.typed = {argument.key: argument for argument in map(Argument.read, overrides)}
        search_path = self.typed.pop("hydra.searchpath", None)
        self.composer = Composer(command, config_dirs, config_name, free_texts(search_path.text) if search_path else ())

    def runs(self, multirun: bool = False) -> list[Composed]:
        runs = list(self._runs(self.typed, {}, 1))
        if len(runs) > MOST_RUNS:
            raise InputError(f"This command would make {len(runs):,} runs; the limit is {MOST_RUNS:,}.")
        with self.composer.worded_errors():
            modes = {run.shared.hydra.mode for run in runs}
        multirun = multirun or len(runs) > 1 or RunMode.MULTIRUN in modes
        if multirun and RunMode.RUN in modes:
            raise InputError("hydra.mode=RUN does not apply: this command is a multirun. Leave it out.")
        return [replace(run, number=number, is_multirun=multirun) for number, run in enumerate(runs)]

    def _kind(self, key: str) -> Kind | None:
        """None for Hydra's own keys."""
        if re.match("hydra[./]", key):
            return None
        if kind := kind_of(key, self.command):
            return kind
        group = key.partition("@")[0]
        is_ours = group in (*GROUPS["sweep"], *AXIS_GROUPS, "nearlab") and group == key
        if group and not is_ours and self.composer.options(group, ObjectType.CONFIG):
            return Kind.GROUP
        raise unknown_key(key, self.command)

    def _value(self, argument: Argument) -> Any:
        key, text = argument.key, argument.text
        if self._kind(key) is not Kind.GROUP:
            return parse_value(key, text, self.composer.choices)
        if not re.search(r"[,(\[]", text) or (key == "experiment" and Path(text).expanduser().is_file()):
            return free_text(text)
        value = parse_value(key, text, self.composer.choices)
        return [str(name) for name in value] if isinstance(value, list) else value

    def _swept(self, arguments: Arguments, kind: Kind) -> dict[str, list[Any]]:
        values = {key: self._value(argument) for key, argument in arguments.items() if self._kind(key) is kind}
        return {key: list(dict.fromkeys(value)) for key, value in values.items() if isinstance(value, list)}

    def _combinations(self, swept: dict[str, list[Any]], n_before: int) -> list[dict[str, Any]]:
        most = MOST_RUNS if "dry_run" in keys_of(self.command) else 1
        if n_before * math.prod(map(len, swept.values())) > most:
            raise InputError(f"Give {' and '.join(swept)} fewer values: each combination is a run of its own.")
        return [dict(zip(swept, values, strict=True)) for values in itertools.product(*swept.values())]

    def _runs(self, arguments: Arguments, varied: dict[str, Any], n_before: int) -> Iterator[Composed]:
        """`n_before` counts the combinations of the groups in `varied`."""
        if swept := self._swept(arguments, Kind.GROUP):
            combinations = self._combinations(swept, n_before)
            for chosen in combinations:
                yield from self._runs(_with(arguments, chosen), varied | chosen, n_before * len(combinations))
            return
        swept = self._swept(arguments, Kind.SETTING)
        combinations = self._combinations(swept, n_before)
        fixed = {key: argument for key, argument in arguments.items() if key not in swept}
        request = self._request(fixed)
        config = self.composer.compose(request)
        with self.composer.worded_errors(), hydra_view(config):
            supplied = {key: argument for key, argument in _supplied(config).items() if key not in arguments}
            chosen = {} if supplied else {group: config[group].name for group in request.axis_options}
        if supplied:
            yield from self._runs(supplied | arguments, varied, n_before)
            return
        request = replace(request, axis_options=self._axis_options(chosen))
        config = self.composer.compose(request)
        order = {key: place for place, key in enumerate(keys_of(self.command))}
        for values in combinations:
            own = dict(sorted((varied | values).items(), key=lambda item: order.get(item[0], 0)))
            lines = list(_with(arguments, own).values())
            yield Composed(self.composer, request, config, values, own, lines, frozenset(self.typed))

    def _request(self, arguments: Arguments) -> Request:
        """The options of backend and reduce are a first guess, since a file may choose others."""
        experiment = self._value(arguments["experiment"]) if "experiment" in arguments else None
        defaults = asdict(SCHEMAS[self.command]())
        guess = {group: defaults[group]["name"] for group in AXIS_GROUPS if group in defaults}
        guess |= {key: self._value(each) for key, each in arguments.items() if key in guess and "${" not in each.text}
        return Request(
            experiment,
            self._axis_options(guess),
            [group for group in GROUPS.get(self.command, ()) if group in self.typed],
            [self._override(argument) for key, argument in arguments.items() if key != "experiment"],
        )

    def _axis_options(self, chosen: dict[str, Any]) -> dict[str, list[str]]:
        return {group: option_names(group, value, self.composer) for group, value in chosen.items()}

    def _override(self, argument: Argument) -> str:
        """The argument in Hydra's grammar."""
        key, text = argument.key, argument.text
        kind = self._kind(key)
        if key in hydra_settings.FOLDER_KEYS:  # text, but with interpolations
            return f"{key}={written(free_text(text) or '')}"
        if kind is None:
            if key.startswith("hydra/") and not self.composer.options(key.partition("@")[0]):
                raise InputError(f"There are no options for {key}. Put one in a --config-dir, as {key}/NAME.yaml.")
            if key.startswith("hydra."):
                hydra_settings.check_setting(key, None if text == "null" else {"false": False}.get(text.lower(), text))
            return str(argument)
        if kind in (Kind.TEXT, Kind.TEXTS):
            return f"{key}={written(escaped(free_text(text) if kind is Kind.TEXT else free_texts(text)))}"
        value = self._value(argument)
        if kind is Kind.GROUP:
            prefix = "" if key in keys_of(self.command) else argument.prefix
            return f"~{key}" if value is None else f"{prefix}{key}={written(value)}"
        if kind is Kind.AXIS and text.startswith("range("):  # it stays short, and is expanded as a file's would be
            value = text
        return f"{'++' * is_backend_parameter(key)}{key}{'.name' * (key in AXIS_GROUPS)}={written(value)}"


def _with(arguments: Arguments, values: dict[str, Any]) -> Arguments:
    """The arguments, with one value in place of each of these sweeps."""
    is_plain = {key: isinstance(value, str) and PLAIN_NAME.fullmatch(value) for key, value in values.items()}
    texts = {key: value if is_plain[key] else written(value) for key, value in values.items()}
    return arguments | {key: arguments[key]._replace(text=text) for key, text in texts.items()}


def _supplied(config: DictConfig) -> Arguments:
    """The arguments that files give through `hydra.sweeper.params`."""
    params = config.hydra.sweeper.params
    texts = dict(leaves(OmegaConf.to_container(params, resolve=True))) if params else {}  # type: ignore[arg-type]
    arguments = (Argument.read(f"{key}={text}") for key, text in texts.items() if text != UNSET)
    return {argument.key: argument for argument in arguments}
