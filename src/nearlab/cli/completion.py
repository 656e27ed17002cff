"""Shell completion. Hydra's plugins write the shell's part; the words are nearlab's, as Hydra knows no commands."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hydra.core.global_hydra import GlobalHydra
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.plugins.completion_plugin import CompletionPlugin

from nearlab.cli.composer import Composer
from nearlab.cli.options import FLAGS, read_options
from nearlab.cli.schema import SCHEMAS, Kind, keys_of
from nearlab.cli.sweeper import Sweeper
from nearlab.errors import InputError, check_choice


def _plugin(shell: str) -> CompletionPlugin:
    kinds = [kind for kind in Plugins.instance().discover(CompletionPlugin) if issubclass(kind, CompletionPlugin)]
    by_shell = {kind.provides(): kind for kind in kinds}
    return by_shell[check_choice("shell", shell, by_shell)](GlobalHydra.instance().config_loader())


def _values(composer: Composer, key: str, begun: str) -> list[str]:
    if keys_of(composer.command).get(key) is Kind.TEXT:
        folder, slash, _ = begun.rpartition("/")
        return [f"{folder}{slash}{path.name}{'/' * path.is_dir()}" for path in Path(folder + slash).glob("*")]
    earlier, comma, _ = begun.rpartition(",")
    return [f"{earlier}{comma}{choice}" for choice in composer.choices(key)]


def _backend_keys(sweeper: Sweeper) -> list[str]:
    """Those in the chosen backends' files. Asking their classes would run the user's code at the press of a key."""
    files = sweeper.runs()[0].tree(resolve=False)["backends"].values()
    return [f"backend.{key}=" for file in files for key in file if key != "_target_"]


def candidates(line: str) -> list[str]:
    """The words that could complete the last one of a command line."""
    *before, word = line.split(" ")[1:] or [""]
    options = read_options([each for each in before if each])
    sweeper = Sweeper(options.command, options.overrides, options.config_dirs, options.config_name)
    composer, (key, equals, begun) = sweeper.composer, word.partition("=")
    if equals:
        words = [f"{key}={value}" for value in _values(composer, key.lstrip("+"), begun)]
    elif word.startswith("-"):
        words = list(FLAGS)
    elif word.startswith("+"):
        words = [f"+{group}=" for group in composer.options("", ObjectType.GROUP) if group not in ("hydra", "nearlab")]
    else:
        words = [f"{name}=" for name in keys_of(options.command)] + ([] if before else list(SCHEMAS))
        words += [f"hydra/{group}=" for group in ("launcher", "callbacks", "job_logging") if word.startswith("h")]
        words += _backend_keys(sweeper) if word.startswith("backend.") and "backend=" in words else []
    return sorted({each for each in words if each.startswith(word)})


def shell_completion(overrides: Sequence[str]) -> None:
    action, _, shell = overrides[0].partition("=") if len(overrides) == 1 else ("", "", "")
    if action not in ("install", "uninstall", "query"):
        raise InputError(
            '--shell-completion takes install=SHELL or uninstall=SHELL: eval "$(nearlab -sc install=bash)"'
        )
    plugin = _plugin(shell)
    if action != "query":
        program, sys.argv[0] = sys.argv[0], "nearlab"  # the plugins take the command's name from there
        getattr(plugin, action)()
        sys.argv[0] = program
        return
    line = os.environ.get("COMP_LINE", "")
    with suppress(InputError):  # a line that is half typed has no completions, and no error either
        print(*candidates(line[: int(os.environ.get("COMP_POINT") or len(line))]), sep="\n")
