"""What resuming reuses, and what it leaves alone."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nearlab.files import replacing
from nearlab.runs.folder import RunFolder
from nearlab.runs.result_files import RESULT_FILES

SWEEP = ["data=iris", "k=1,3", "metric=euclidean", "scaling=none", "cv.folds=2", "out=run"]
FORMAT_1 = Path(__file__).parents[1] / "format_1"
HASHES = {"data": "rows", "folds": "folds"}


@pytest.fixture
def asked(monkeypatch):
    """The search and fold behind each unit file that a run looks for."""
    found, has = {}, RunFolder.has

    def spy(folder, search, fold):
        found[folder.path / "units" / f"{search.key}-{fold}.npz"] = search, fold
        return has(folder, search, fold)

    monkeypatch.setattr(RunFolder, "has", spy)
    return found


def resaved(stored, **changes):
    arrays, buffer = dict(np.load(io.BytesIO(stored))) | changes, io.BytesIO()
    np.savez(buffer, **{name: array for name, array in arrays.items() if array is not None})
    return buffer.getvalue()


def flipped(stored, place):
    return stored[:place] + bytes([stored[place] ^ 1 << place % 8]) + stored[place + 1 :]


def passes(path, stored, unit):
    path.write_bytes(stored)
    return RunFolder(path.parents[1]).has(*unit)


def test_every_damage_to_a_unit_is_noticed_and_mended(nearlab, asked):
    nearlab(*SWEEP)
    scores = pd.read_csv("run/results.csv").score
    (path, unit), (sibling, _) = list(asked.items())[:2]
    whole = path.read_bytes()
    places = [*range(0, len(whole), 37), *range(len(whole) - 100, len(whole))]
    assert passes(path, whole, unit)
    assert not any(passes(path, flipped(whole, place), unit) for place in places)
    assert not any(passes(path, whole[:place], unit) for place in places)
    assert not passes(path, sibling.read_bytes(), unit)

    nearlab(*SWEEP[:-1], "seed=1", "out=other")
    assert not passes(path, Path("other/units", path.name).read_bytes(), unit)
    untouched = sibling.stat().st_mtime_ns
    nearlab(*SWEEP)
    assert pd.read_csv("run/results.csv").score.equals(scores) and sibling.stat().st_mtime_ns == untouched


def test_a_unit_without_a_seal_is_reused_only_if_it_is_whole_and_fits(nearlab, asked):
    shutil.copytree(FORMAT_1, "run")
    nearlab("experiment=run/config.yaml", "out=run")
    assert Path("run/results.edited.csv").read_bytes() == (FORMAT_1 / "results.csv").read_bytes()  # it has no digests
    stored = {path: (FORMAT_1 / "units" / path.name).read_bytes() for path in asked}
    for path, unit in asked.items():
        assert [passes(path, other, unit) for other in stored.values()] == [other == path for other in stored]

    path, unit = next(iter(asked.items()))
    whole = stored[path]
    arrays = dict(np.load(io.BytesIO(whole)))
    assert passes(path, resaved(whole), unit)
    facts = json.loads(arrays["facts"].item())
    tuned = json.dumps(facts | {"settings": facts["settings"] | {"effort": 9}})
    assert not passes(path, resaved(whole, facts=tuned), unit)
    for name, array in arrays.items():
        wrong = [None, np.array("{}"), np.zeros(0), np.zeros((*array.shape, 2))]
        wrong += [array[:-1], array[..., :-1]] if name not in ("facts", "latencies") else []
        assert not any(passes(path, resaved(whole, **{name: other}), unit) for other in wrong), name
    for place in range(0, len(whole), 23):  # a zip has bytes that mean nothing, such as dates
        if passes(path, flipped(whole, place), unit):
            np.testing.assert_equal(dict(np.load(path)), arrays)


@pytest.mark.parametrize("command", [SWEEP, ["data=diabetes", "k=1,3", "backend=exact,faiss", "cv.folds=2", "out=run"]])
def test_resuming_keeps_every_file_that_the_user_changed(nearlab, command):
    nearlab(*command)
    written = {path.relative_to("run").as_posix() for path in Path("run").rglob("*.*") if path.suffix != ".npz"}
    written -= {"run.json", ".nearlab.lock"}
    assert written == set(json.loads(Path("run/run.json").read_text())["files"])
    theirs = [".lock", ".notes.partial", "units/.notes.partial", "mine/.0123456789ab.partial", "figures/mine.png"]
    Path("run/mine").mkdir()
    for name in [*RESULT_FILES, *theirs]:
        Path("run", name).write_text(f"my {name}")
    nearlab(*command)
    for name in RESULT_FILES:
        assert Path("run", name.replace(".", ".edited.")).read_text() == f"my {name}"
        assert Path("run", name).exists() == (name in written)
    assert all(Path("run", name).read_text() == f"my {name}" for name in theirs)


def test_only_changed_files_move_and_never_onto_another(tmp_path):
    def resume():
        with (folder := RunFolder(tmp_path)).claimed("sweep", HASHES):
            (tmp_path / "results.csv").write_text("ours")
        return [(old.name, new.name) for old, new in folder.moved_aside]

    assert resume() == resume() == []
    for name in ("results.edited.csv", "results.edited-2.csv"):
        (tmp_path / "results.csv").write_text(name)
        assert resume() == [("results.csv", name)]
    assert [path.read_text() == path.name for path in tmp_path.glob("*edited*")] == [True, True]
    (tmp_path / "report.html").symlink_to("nowhere")
    (tmp_path / "model.nearlab").mkdir()
    assert {new for _, new in resume()} == {"report.edited.html", "model.edited.nearlab"}


def test_what_a_stopped_run_wrote_is_still_its_own(tmp_path):
    with pytest.raises(KeyboardInterrupt), (folder := RunFolder(tmp_path / "stopped")).claimed("sweep", HASHES):
        folder.write_text("config.yaml", "k: 3")
        (folder.path / "units").mkdir()
        with replacing(folder.path / "units" / "unit.npz"):
            shutil.copytree(folder.path, tmp_path / "killed")
        (folder.path / "results.csv").write_text("ours")
        raise KeyboardInterrupt
    assert len(list(tmp_path.glob("killed/units/.*"))) == 1
    for name in ("stopped", "killed"):
        with (folder := RunFolder(tmp_path / name)).claimed("sweep", HASHES):
            assert not folder.moved_aside and not list(folder.path.glob("units/.*"))


@pytest.mark.parametrize("name", [".lock", ".draft.partial"])
def test_a_folder_with_only_a_hidden_file_of_the_user_is_not_empty(nearlab, name):
    Path("run").mkdir()
    Path("run", name).write_text("mine")
    assert "holds other files" in nearlab(*SWEEP, status=2).err
    assert {path.name: path.read_text() for path in Path("run").iterdir()} == {name: "mine"}


def test_a_killed_runs_own_results_are_not_taken_for_edits(nearlab, monkeypatch, tmp_path):
    def as_if_killed(*arguments):
        shutil.copytree(tmp_path / "run", tmp_path / "killed", dirs_exist_ok=True)
        return []

    monkeypatch.setattr("nearlab.runs.standing.score_rivals", as_if_killed)
    keys = "data=iris", "k=3", "scaling=none", "metric=euclidean"
    nearlab(*keys, "out=run")
    assert (tmp_path / "killed/model.nearlab").exists()
    nearlab(*keys, "baselines=false", "out=killed")
    assert not list(tmp_path.glob("killed/*.edited*"))
