"""The index that `nearlab recall` saves, and `nearlab search`."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from nearlab import ExactIndex, KNNClassifier, load

X, QUERIES = np.split(np.random.default_rng(0).normal(size=(320, 4)).round(3), [300])
NEAREST = cdist(QUERIES, X).argsort()[:, :3]


def save(name, rows, ids):
    if name.endswith(".npz"):
        np.savez(name, X=rows, sku=ids)
    elif name.endswith(".parquet"):
        pd.DataFrame({"SKU": ids, "vector": list(rows)}).to_parquet(name)
    else:
        pd.DataFrame(rows, columns=list("abcd")).assign(sku=ids).to_csv(name, index=False)


@pytest.mark.parametrize("ending", [".csv", ".parquet", ".npz"])
@pytest.mark.parametrize(
    "ids", [np.arange(300) * 7 + 5, np.array([f"{n:04}" for n in range(300)])], ids=["int", "text"]
)
def test_a_file_with_ids_goes_from_recall_to_a_table_of_neighbours(nearlab, ending, ids):
    save(f"rows{ending}", X, ids)
    save(f"queries{ending}", QUERIES, [f"q{n}" for n in range(20)])
    said = nearlab("recall", f"data.path=rows{ending}", "data.id=sku", "backend=exact", "k=3", "out=it's").out
    scope = {"queries": QUERIES}
    exec("\n".join(re.findall(r"^    (\w.*)", said.partition("To search it:")[2], re.MULTILINE)), scope)
    np.testing.assert_array_equal(scope["ids"], ids[NEAREST])  # those that were set aside as queries included
    nearlab("search", "index=it's", f"data.path=queries{ending}", "data.id=sku", "k=3", "out=found.parquet")
    found = pd.read_parquet("found.parquet")
    assert found["id"].tolist() == ids[NEAREST].ravel().tolist()
    assert found[["query", "rank"]][2:4].values.tolist() == [["q0", 3], ["q1", 1]]
    np.testing.assert_allclose(found["distance"], np.sort(cdist(QUERIES, X))[:, :3].ravel())


def test_stored_strings_stay_as_they_are(nearlab):
    save("rows.parquet", X[:20], ids := [" the", "the ", *map(str, range(18))])
    nearlab("recall", "data.path=rows.parquet", "data.id=sku", "backend=exact", "k=3", "out=run")
    assert load("run").ids_.tolist() == ids


def test_queries_are_numbered_through_all_pieces(nearlab, monkeypatch):
    monkeypatch.setattr("nearlab.runs.serving._CELLS_AT_ONCE", 200)
    ExactIndex().fit(X, ids=[f"=A{n}" for n in range(300)]).save("index.nearlab")
    np.save("queries.npy", QUERIES)
    assert "20 queries" in nearlab("search", "index=index.nearlab", "data.path=queries.npy", "k=3").out
    found = pd.read_csv("neighbors.csv")
    assert found["query"].tolist() == np.repeat(range(20), 3).tolist()
    assert found["id"].tolist() == [f"'=A{n}" for n in NEAREST.ravel()]


def test_no_index_is_saved_that_would_misread_raw_queries(nearlab):
    said = nearlab("recall", "data=iris", "scaling=standard", "backend=exact", "out=scaled").out
    nearlab("recall", "data=iris", "backend=exact", "save_index=false", "out=unwanted")
    assert "No index was saved" in said and not list(Path().glob("*/index.nearlab"))


def test_bad_input_names_its_cause(nearlab, write):
    ExactIndex().fit(X).save("index.nearlab")
    KNNClassifier().fit(X, X[:, 0] > 0).save("model.nearlab")
    write("gap.csv", "1,2,3,4.5\n1,,3,4.5")
    write("twice.csv", "sku,a\n" + "\n".join(f"{sku},{n / 2}" for n, sku in enumerate("abcdb")))
    for arguments, message in [
        ("search index=index.nearlab data.path=gap.csv", "line 2 of 'gap.csv' has a missing value"),
        ("search index=model.nearlab data.path=gap.csv", "is a model, which is for nearlab predict"),
        ("predict model=index.nearlab data.path=gap.csv", "is an index, which is for nearlab search"),
        ("search data.path=gap.csv", "Set index"),
        ("recall data.path=twice.csv data.id=sku", "line 6: 'b' is the id of an earlier row"),
    ]:
        assert message in nearlab(*arguments.split(), status=2).err
    assert not Path("neighbors.csv").exists()
