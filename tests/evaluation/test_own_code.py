"""A backend's own modules are found through its imports."""

import importlib

from nearlab.evaluation import own_modules


def test_helpers_are_found_and_installed_packages_are_not(tmp_path, monkeypatch):
    (tmp_path / "own_kind.py").write_text("import json, numpy, nearlab\nfrom own_helper import EPS\nclass Kind: ...")
    (tmp_path / "own_helper.py").write_text("import own_deeper, own_kind\nEPS = 1")
    (tmp_path / "own_deeper.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    modules = own_modules(importlib.import_module("own_kind").Kind)
    assert [module.__name__ for module in modules] == ["own_kind", "own_helper", "own_deeper"]
