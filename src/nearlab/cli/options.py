"""The command's flags. Reading them needs neither Hydra nor NumPy."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from nearlab.cli.schema import SCHEMAS
from nearlab.errors import InputError, suggest

_SWITCH: dict[str, Any] = {"action": "store_true"}
_TOPICS = ["all", "config", "defaults", "defaults-tree", "plugins", "searchpath"]
# By long name: the short one, and what argparse needs.
FLAGS: dict[str, tuple[list[str], dict[str, Any]]] = {
    "--help": (["-h"], _SWITCH),
    "--version": ([], _SWITCH),
    "--multirun": (["-m"], _SWITCH),
    "--cfg": (["-c"], {"choices": ["job", "hydra", "all"]}),
    "--resolve": ([], _SWITCH),
    "--package": (["-p"], {}),
    "--info": (["-i"], {"nargs": "?", "const": "all"}),
    "--config-dir": (["-cd"], {"action": "append", "default": []}),
    "--config-path": (["-cp"], {}),
    "--config-name": (["-cn"], {}),
    "--shell-completion": (["-sc"], _SWITCH),
}


@dataclass(frozen=True)
class Options:
    command: str
    overrides: list[str]
    config_dirs: list[str]
    config_name: str | None
    multirun: bool
    cfg: str | None
    resolve: bool
    package: str | None
    info: str | None
    shell_completion: bool


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See nearlab --help.")


def _holds(folder: str, name: str) -> bool:
    return any(Path(folder, name + suffix).is_file() for suffix in ("", ".yaml", ".yml"))


def _primary_config(folders: list[str], path: str | None, name: str | None) -> tuple[list[str], str | None]:
    """`--config-path` is a folder whose config.yaml counts too, and `--config-name` may be a file's path."""
    folders = [str(Path(folder).expanduser()) for folder in ([path] if path else []) + folders]
    if name is None:
        return folders, "config" if path and _holds(folders[0], "config") else None
    if not any(_holds(folder, name) for folder in folders) and _holds("", name):
        return [str(Path(name).parent), *folders], Path(name).name
    return folders, name


def read_options(arguments: Sequence[str]) -> Options:
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("overrides", nargs="*")
    for flag, (short, details) in FLAGS.items():
        parser.add_argument(flag, *short, **details)
    flags = vars(parser.parse_intermixed_args(arguments))
    del flags["help"], flags["version"]  # answered before this module is loaded
    given = flags.pop("overrides")
    if flags["info"] not in (None, *_TOPICS):
        if "=" not in flags["info"] and flags["info"] not in SCHEMAS:
            raise InputError(f"Unknown topic {flags['info']!r} for --info. {suggest(flags['info'], _TOPICS)}")
        given, flags["info"] = [flags["info"], *given], "all"  # the word after a bare --info
    words = [word for word in given if "=" not in word and not word.startswith("~")]
    command = words[0] if words and words[0] in SCHEMAS else "sweep"
    if stray := [word for word in words if word != command]:
        hint = f"For a file, use data.path={stray[0]}." if "." in stray[0] else suggest(stray[0], SCHEMAS)
        raise InputError(f"{stray[0]!r} is neither a command nor key=value; a value with spaces needs quotes. {hint}")
    if (flags["resolve"] or flags["package"]) and not flags["cfg"]:
        raise InputError("--resolve and --package apply only to --cfg.")
    if sum(bool(flags[name]) for name in ("cfg", "info", "shell_completion")) > 1:
        raise InputError("Give only one of --cfg, --info and --shell-completion.")
    folders, name = _primary_config(flags.pop("config_dir"), flags.pop("config_path"), flags.pop("config_name"))
    return Options(command, [word for word in given if word not in words], folders, name, **flags)
