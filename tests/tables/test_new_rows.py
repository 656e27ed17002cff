"""New rows are read as the training rows were, or refused with the cause."""

from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from refusals import refused

from nearlab import KNNRegressor, load
from nearlab.runs.problem import read_problem
from nearlab.runs.settings import Settings
from nearlab.tables import DataSettings, Layout, NewRows, Spelling
from nearlab.tables.readers import delimited


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(content, stem):
    if isinstance(content, np.ndarray):
        np.save(f"{stem}.npy", content)
        return f"{stem}.npy"
    Path(f"{stem}.csv").write_text(content, encoding="utf-8")
    return f"{stem}.csv"


def problem(content, target="y", test=None, command="sweep", **settings):
    test = None if test is None else saved(test, "test")
    return read_problem(Settings(command, DataSettings(None, saved(content, "train"), target, test=test, **settings)))


def new_rows(dataset, content, **settings):
    rows = NewRows(dataset, DataSettings(path=saved(content, "new"), **settings))
    return np.vstack([rows.match.completed(rows.match.encode(piece)) for piece in rows.pieces(3)]).tolist()


def table(*cells, separator=";"):
    return f"x{separator}y\n" + "".join(f"{cell}{separator}{'ab'[row % 2]}\n" for row, cell in enumerate(cells * 4))


GERMAN, COMMA, POINT = table("5.250,75", "3,5"), table("5250,75", "3,5"), table("5.25", "3.5", separator=",")
ENGLISH, KILOS, SHARES = table('"5,250.75"', "3.5", separator=","), table("1.5 kg", "2 kg"), table("5%", "7.5%")


@pytest.mark.parametrize(
    ("training", "new", "values"),
    [
        (GERMAN, "x\n5.250\n", [5250]),
        (GERMAN, "x\n5,250\n", [5.25]),
        (GERMAN, "x\n5.250\n1.5\n", [5.25, 1.5]),
        (COMMA, "x\n5,25\n6,5\n", [5.25, 6.5]),
        (COMMA, "5,25\n6,5\n", [5.25, 6.5]),
        (COMMA, "Amounts of May\n\nX\n5,25\n", [5.25]),
        (COMMA, "x\n5.250\n1,5\n", [5250, 1.5]),
        (POINT, "x\n5.250\n", [5.25]),
        (POINT, "x,\n5.25,\n", [5.25]),
        (POINT, '"x"\n"1",5.5\n"2",6.5\n', [5.5, 6.5]),
        (ENGLISH, "x\n5,250\n", [5250]),
        (KILOS, "x\n500 kg\n3\n4kg\n", [500, 3, 4]),
        (KILOS, "500 kg\n3 kg\n", [500, 3]),
        (SHARES, "x\n50%\n0\n", [0.5, 0]),
        (table("$5", "$7.50"), "x\n$1\n2\n", [1, 2]),
        (table("New York", "San Jose"), "x\nSan Jose\nNew York\n", [1, 0]),
        (table("01/13/1970", "01/14/1970"), "x\n01.02.1970\n", [86400]),
        (table("13/01/1970", "14/01/1970"), "x\n02/01/1970\n", [86400]),
    ],
)
def test_a_column_keeps_its_spelling(training, new, values):
    assert new_rows(problem(training).dataset, new) == [[value] for value in values]


@pytest.mark.parametrize(
    ("training", "new", "message"),
    [
        (COMMA, "x\n5.250\n", r"line 2: '5.250'.*data\.decimal"),
        (table("5250", "3"), "x\n5.250\n", r"data\.decimal"),
        (POINT, "net weight\n5,25\n6,5\n", "no column 'x'"),
        (POINT, "x\n5,250\n", r"data\.decimal"),
        (ENGLISH, "x;z\n5,250;a\n", r"data\.decimal"),
        (KILOS, "x\n500 g\n900 g\n", "'500 g' is in 'g', but the training rows were in 'kg'"),
        (KILOS, "x\n1 kg\n2 kg\n3 kg\n4 lb\n", "line 5: '4 lb' is in 'lb'"),
        (POINT, "x\n5 kg\n", "is in 'kg', but the training rows had no unit"),
        (POINT, "x\n5%\n", "is in '%', but the training rows had no unit"),
        (SHARES, "x\n5\n", "has no unit, but the training rows were in '%'"),
        (SHARES, "x\n5%\n6\n", "line 3: '6' has no unit"),
        (table("$5", "$7.50"), "x\n5 €\n", r"is in '€', but the training rows were in '\$'"),
        (table("01/01/1970", "02/02/1970"), "x\n01/02/1970\n", r"data\.dayfirst"),
    ],
)
def test_another_spelling_is_named(training, new, message):
    dataset = problem(training).dataset
    with refused(message):
        new_rows(dataset, new)


@pytest.mark.parametrize(("cells", "message"), [(("$5", "€7"), r"in '€', but other.*'\$'"), (("5%", "7"), "no unit")])
def test_a_training_column_has_one_unit(cells, message):
    with refused(message):
        problem(table(*cells))


def test_the_user_and_the_file_outrank_memory():
    dataset = problem("a;b;y\n" + "1.000,5;2,5;u\n3,5;4,5;v\n" * 3).dataset
    assert new_rows(dataset, "a,b\n5.250,1\n") == [[5250, 1]]
    assert new_rows(dataset, "a,b\n5.250,1.5\n") == [[5.25, 1.5]]
    assert new_rows(dataset, "a;b\n1,5;5.250\n") == [[1.5, 5250]]
    assert new_rows(dataset, "a;b\n5.250;1\n", spelling=Spelling(".")) == [[5.25, 1]]


def test_a_late_cell_settles_the_early_pieces(monkeypatch):
    dataset = problem("x;d;y\n" + "1.000,5;13/01/1970;u\n3,5;14/01/1970;v\n" * 3).dataset
    monkeypatch.setattr(delimited, "_PIECE_BYTES", 400)
    rows = new_rows(dataset, "x,d\n" + "5.250,01/02/1970\n" * 300 + "1.5,01/13/1970\nTotal,\nSource: the hut\n")
    assert rows == [[5.25, 86400]] * 300 + [[1.5, 12 * 86400]]


def test_a_file_in_pieces_is_remembered_as_a_whole_one(monkeypatch):
    text = "a,b,c,y\n" + "1.5,2,3 kg,u\n2.5,7,4.5 kg,v\n" * 5
    small = problem(text).dataset.schema.columns
    monkeypatch.setattr(delimited, "_PIECE_BYTES", 40)
    assert problem(text).dataset.schema.columns == small
    assert [(column.decimal, column.unit) for column in small] == [(".", ""), (None, ""), (".", "kg")]


def test_dataframes_are_read_alike_after_saving():
    X = pd.DataFrame({"amount": ["5.250,00", "5,25"], "mass": ["1 kg", "1 kg"], "share": ["5%", "5%"]})
    KNNRegressor(1).fit(X, [1.0, 2.0]).save("m")
    model = load("m")
    assert model.predict(X.assign(amount=["5.250", "5"], mass=1)).tolist() == [1, 2]
    assert model.predict(X.assign(amount=[Decimal("5.250"), None])[:1]).tolist() == [2]
    with refused(r"'g'.*'kg'"):
        model.predict(X.assign(mass="1 g"))
    with refused(r"no unit.*'%'"):
        model.predict(X.assign(amount=1.0, mass=1.0, share=5.0))


def test_a_model_of_format_1_takes_any_unit():
    dataset = load(Path(__file__).parents[1] / "format_1/model.nearlab").dataset_
    assert new_rows(dataset, "study,sleep\n5 h,$7\n") == [[5, 7]]


@given(st.lists(st.integers(0, 9_999_999), min_size=1, max_size=4), st.sampled_from(".,"), st.booleans(), st.booleans())
def test_rows_in_the_training_spelling_are_never_misread(thousandths, mark, grouped, whole):
    swap = str.maketrans(",.", ".," if mark == "," else ",.")

    def column(values, digits):
        return pd.DataFrame({"x": [f"{value:{',' * grouped}.{digits}f}".translate(swap) for value in values]})

    values = thousandths if whole else [value / 1000 for value in thousandths]
    model = KNNRegressor(1).fit(column([1234.5, 2.25], 2), [0.0, 1.0])
    assert model.encode(column(values, 0 if whole else 3))[:, 0].tolist() == values


def test_held_out_targets_and_weights_are_read_as_in_training():
    training, keys = "x;w;y\n" + "1,5;1.000,5;2.000,5\n2,5;2,5;3,5\n" * 3, {"weight": "w"}
    held_out = problem(training, test="x;W;y\n1;2.000;5.250\n", **keys).held_out
    assert (held_out.targets.tolist(), held_out.weights.tolist()) == ([[5250]], [2000])
    assert "count equally" in problem(training, test="x;y\n1;5\n", **keys).notes[0]
    with refused(r"Column 'y'.*'g'.*'kg'"):
        problem("x,y\n" + "1.5,2.5 kg\n2.5,3.5 kg\n" * 3, test="x,y\n1,500 g\n")


def test_labels_that_training_never_saw_are_named():
    assert "('c', 'd'): 2" in problem(POINT, test="x,y\n1,a\n1,b\n1,c\n1,d\n").notes[0]
    with refused(r"'0', '1', '2', '3', '4' and 2 more.*labels are 'a', 'b'"):
        problem(POINT, test="x,y\n" + "".join(f"1.5,{label}\n" for label in range(7)))


def test_a_footer_is_left_out_but_a_category_of_that_name_is_not():
    dataset = problem("state,x,y\n" + "Average,1.5,u\nGood,2.5,v\n" * 3).dataset
    assert new_rows(dataset, "state,x\nGood,1\nAverage,2\nTotal,3\n") == [[1, 1], [0, 2]]
    assert len(new_rows(problem("m,x,y\n" + "1 kg,1.5,u\n2 kg,2.5,v\n" * 3).dataset, "m,x\n1 kg,1\n5 kg,\n")) == 2


ROWS = "u,1.5,2.5\nv,3.5,4.5\n" * 3
NUMBERS = np.array([[0, 1.5, 2.5], [1, 3.5, 4.5], [0, 8.5, 9.5]] * 3)


@pytest.mark.parametrize(
    ("training", "target"),
    [("y,a,b\n" + ROWS, "y"), (ROWS, "column_1"), (NUMBERS, "0")],
    ids=["named", "bare", "array"],
)
@pytest.mark.parametrize("new", ["7.5,8.5\n", "7.5,8.5\n" * 2, "7.5,8.5,\n" * 2, ",7.5,8.5\n" * 2, "{},7.5,8.5\n" * 2])
def test_rows_without_a_header_follow_the_training_file(training, target, new):
    dataset = problem(training, target).dataset
    assert new_rows(dataset, new.format(*dataset.classes[0])) == [[7.5, 8.5]] * new.count("\n")


@pytest.mark.parametrize(
    ("training", "new", "message"),
    [
        ("y,a,b\n" + ROWS, "1.5,2.5,3.5,4.5\n" * 2, "4 columns, but 2 are needed, or 3 with the target"),
        ("a,b,y\n" + "1.5,2.5,u\n3.5,4.5,v\n" * 3, "17,1.5,2.5\n" * 2, "unclear whether the target 'y'"),
        ("id,a,y\n" + "".join(f"{n},{n}.5,{n % 2}\n" for n in range(9)), "1.5,0\n2.5,1\n", "unclear whether"),
        ("400.5,402.5,y\n" + "1.5,2.5,u\n3.5,4.5,v\n" * 3, "500.5,502.5\n1.5,2.5\n", "no column '400.5'"),
        ("y,a,b\n" + ROWS, "c,d\n1.5,2.5\n", r"no column 'a'"),
        ("y,a,b\n" + ROWS, NUMBERS[:, 1:], "never matched by position"),
    ],
)
def test_columns_are_never_shifted(training, new, message):
    dataset = problem(training).dataset
    with refused(message):
        new_rows(dataset, new)


def test_words_without_a_header_lose_no_row():
    dataset = problem("low,big,u\nhigh,small,v\n" * 3, "column_3", layout=Layout(header=0)).dataset
    assert new_rows(dataset, "low,big\nhigh,small\n") == [[1, 0], [0, 1]]


def test_a_held_out_file_needs_no_header():
    held_out = problem("y,a,b\n" + ROWS, test="v,7.5,8.5\nu,1.5,2.5\n").held_out
    assert (held_out.matrix.tolist(), held_out.targets.tolist()) == ([[7.5, 8.5], [1.5, 2.5]], [[1], [0]])


def test_arrays_and_tables_meet_by_the_numbers_in_names():
    of_array = problem(NUMBERS, "0").dataset
    assert new_rows(of_array, "id,pixel2,pixel1\nk,8.5,7.5\n") == new_rows(of_array, "x0,x1\n7.5,8.5\n") == [[7.5, 8.5]]
    with refused(r"'b', 'a'.*never matched by position"):
        new_rows(of_array, "b,a\n8.5,7.5\n")
    assert new_rows(problem("y,v[1],v[0]\n" + ROWS).dataset, np.array([[7.5, 8.5]])) == [[8.5, 7.5]]
    without_first = problem(NUMBERS, "0", drop=("x0",)).dataset
    assert new_rows(without_first, "x1,x2\n7.5,8.5\n") == new_rows(without_first, np.array([[0, 7.5, 8.5]])) == [[8.5]]
    with refused("never matched by position"):
        problem("a,b\n1.5,2.5\n3.5,4.5\n", None, NUMBERS[:, 1:], "recall")


def test_a_row_that_counts_is_not_taken_for_names():
    dataset = problem(np.column_stack([NUMBERS, NUMBERS[:, 1]]), "0").dataset
    assert new_rows(dataset, "0,1,2\n7.5,8.5,9.5\n") == [[7.5, 8.5, 9.5]]
    with refused(r"data\.header=0"):
        new_rows(dataset, "1,2,3\n7,8,9\n")


def test_gaps_in_arrays_get_the_training_median():
    dataset = problem(NUMBERS, "0").dataset
    assert new_rows(dataset, NUMBERS) == NUMBERS[:, 1:].tolist()
    assert new_rows(dataset, np.array([[np.nan, -9]]), spelling=Spelling(missing=("-9",))) == [[3.5, 4.5]]
    assert problem(NUMBERS, "0", np.array([[1, np.nan, 7]])).held_out.matrix.tolist() == [[3.5, 7]]
    with refused("not finite in row 4"):
        new_rows(dataset, np.array([[1, 1]] * 4 + [[1, np.inf]]))


def test_missing_codes_apply_to_arrays_and_their_labels():
    rows = np.vstack([NUMBERS, [[-9, 1, 1], [1, -9, 1]]])
    dataset = problem(rows, "0", spelling=Spelling(missing=("-9",))).dataset
    assert dataset.classes[0].tolist() == [0, 1] and np.isnan(dataset.matrix[-1, 0]) and len(dataset) == 10
    assert np.isnan(new_rows(dataset, np.array([[-9, 1]]))[0][0])
