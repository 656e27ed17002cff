"""pyproject.toml against what the source imports."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]


def normal(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.split(".")[0]


def test_every_imported_package_is_declared():
    declared = {normal(requirement) for requirement in PROJECT["dependencies"] + EXTRAS["dask"]}
    modules = {module for path in (ROOT / "src").rglob("*.py") for module in imported(path)}
    outside, homes = modules - sys.stdlib_module_names - {"nearlab"}, packages_distributions()
    assert "numba" in outside
    assert {module for module in outside if declared.isdisjoint(map(normal, homes.get(module, [])))} == set()


def test_every_requirement_has_a_floor_for_ci_to_try():
    requirements = PROJECT["dependencies"] + EXTRAS["dask"] + EXTRAS["launchers"] + EXTRAS["test"]
    assert [name for name in requirements if ">=" not in name and normal(name) != "nearlab"] == []
