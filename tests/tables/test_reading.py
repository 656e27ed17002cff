"""A file as people save it gives the clean file's rows, or a message that names the cause."""

from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from refusals import refused

from nearlab.runs.problem import load_problem
from nearlab.runs.settings import Settings
from nearlab.tables import DataSettings, Layout, Spelling, numbers
from nearlab.tables.dates import parse_dates
from nearlab.tables.files import TableFile
from nearlab.tables.numbers import parse_numbers
from nearlab.tables.readers import delimited
from nearlab.tables.text import trimmed
from nearlab.tables.writing import write_table


def read(path, target="species", **settings):
    return load_problem(Settings("sweep", DataSettings(path=str(path), target=target, **settings)))


def from_text(tmp_path, text, /, **settings):
    (tmp_path / "t.csv").write_text(text)
    return read(tmp_path / "t.csv", "y", **settings)


def each_line(change):
    return lambda table: "".join(change(line) for line in table.to_csv(index=False).splitlines())


SPELLINGS = {
    "semicolons and decimal commas": lambda t: t.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": lambda t: t.to_csv(index=False, decimal=","),
    "tabs": lambda t: t.to_csv(index=False, sep="\t"),
    "byte-order mark": lambda t: "\ufeff" + t.to_csv(index=False),
    "title": lambda t: "Survey, 2020\n\nSite:,North,,,,,\n" + t.to_csv(index=False),
    "empty rows": each_line(lambda line: f"{line}\n\n,,,,,,\n  \n"),
    "totals and a remark": lambda t: t.to_csv(index=False) + "Total,1200,9e5,,,,adelie\nSource: the hut\n",
    "decomposed accents": lambda t: t.to_csv(index=False).replace("Île Nord", "I\u0302le\u00a0Nord", 3),
    "carriage returns": each_line(lambda line: f"{line}\r\n"),
    "trailing separators": each_line(lambda line: f"{line},\n"),
    "trailing separators below the header": each_line(lambda line: line + ("\n" if "species" in line else ",\n")),
    "saved index": lambda t: t.to_csv(),
    "R's row names": lambda t: t.to_csv(index_label=False),
    "names in capitals, padded": lambda t: t.rename(columns=lambda name: f" {name.upper()} ").to_csv(index=False),
    "day first": lambda t: t.to_csv(index=False, date_format="%d/%m/%Y"),
    "month first": lambda t: t.to_csv(index=False, date_format="%m/%d/%y"),
    "named months": lambda t: t.to_csv(index=False, date_format="%B %d, %Y"),
    "N/A": lambda t: t.to_csv(index=False, na_rep="N/A"),
    "yes and no": lambda t: t.assign(ringed=t.ringed.map({True: "Yes", False: "NO"})).to_csv(index=False),
    "thousands": lambda t: t.assign(mass=t.mass.map("${:,.1f}".format)).to_csv(index=False),
    "mixed case": lambda t: t.assign(
        island=t.island.where(t.index % 4 > 0, t.island.str.upper()),
        species=t.species.where(t.index % 7 > 0, t.species.str.upper()),
    ).to_csv(index=False),
}


def assert_same(problem, birds):
    dates = (birds.seen - pd.Timestamp(0)).dt.total_seconds()
    expected = [birds["width (cm)"], birds.mass, pd.factorize(birds.island, sort=True)[0], birds.ringed, dates]
    np.testing.assert_array_equal(problem.dataset.matrix, np.column_stack(expected))
    assert problem.dataset.schema.roles == ("number", "number", "category", "boolean", "date")
    assert problem.dataset.classes[0][problem.dataset.targets[:, 0]].tolist() == birds.species.tolist()


@pytest.mark.parametrize("write", SPELLINGS.values(), ids=SPELLINGS)
def test_spellings(tmp_path, birds, write):
    (tmp_path / "b.csv").write_text(write(birds), encoding="utf-8", newline="")
    assert_same(read(tmp_path / "b.csv"), birds)


@pytest.mark.parametrize("name", ["b.csv.gz", "b.csv.bz2", "b.csv.xz", "b.zip", "b.parquet", "b.xlsx"])
def test_formats(tmp_path, birds, name):
    if name.endswith("xlsx"):
        birds.to_excel(tmp_path / name, index=False, startrow=2, startcol=1)
    else:
        (birds.to_parquet if name.endswith("parquet") else birds.to_csv)(tmp_path / name, index=False)
    assert_same(read(tmp_path / name), birds)


def test_a_stray_word_far_down_a_large_file_is_found(tmp_path):
    with refused("line 200002: 'oops'"):
        from_text(tmp_path, "x,y\n" + "1.25,a\n2.25,b\n" * 100_000 + "oops,a\n")


def test_a_file_in_many_pieces_keeps_its_order_and_line_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_PIECE_BYTES", 200)
    (tmp_path / "t.csv").write_text("a,b,c\n" + "".join(f"{n},1\n" if n % 7 == 3 else f"{n},1,2\n" for n in range(500)))
    table = TableFile(tmp_path / "t.csv", Layout()).read()
    assert table.frame().a.astype(int).tolist() == list(range(500)) == (table.rows - 2).tolist()


def column(*cells, repeat=4):
    return "x,y\n" + "".join(f'"{cell}",{"ab"[row % 2]}\n' for row, cell in enumerate(cells * repeat))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (column("1.5", "2", "tall", "4"), r"Column 'x', line 4: 'tall' is not a number.*data\.missing"),
        (column("1,234", "5"), r"Column 'x', line 2: '1,234'.*data\.decimal"),
        (column("01/02/2024", "03/04/2024"), r"Column 'x', line 2.*data\.dayfirst"),
        (column("13/02/2024", "14/02/2024", "02/13/2024"), r"line 4: '02/13/2024' is not a date"),
        (column("1", "inf"), "line 3: 'inf' is not a finite number"),
        ("x,y\n1,a\n2,b\n3,a,9\n4,b\n", "Line 4.*3 cells"),
        ("x,x,y\n" + "1,2,a\n2,3,b\n" * 5, "names columns 1 and 2"),
        ("x,y\n" + "".join(f"{n % 5}.5,{n % 20 * 3 + 1}\n" for n in range(99)), r"data\.task=classification"),
        (column("3", "<0.1", "<0.2", "<0.3"), "'<0.1' is not a number"),
        ("x;y\n" + "8.728;a\n5.498;b\n" * 5, r"'8.728'.*data\.decimal"),
        ("", "is empty"),
        ("x,y\n", "has no rows"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, text, message):
    with refused(message):
        from_text(tmp_path, text)


@pytest.mark.parametrize(
    ("cells", "spelling", "values"),
    [
        (("1,234", "5"), Spelling(decimal=","), [1.234, 5]),
        (("1,234", "5"), Spelling(decimal="."), [1234, 5]),
        (("tall", "-999", "5"), Spelling(missing=("tall", "-999")), [np.nan, np.nan, 5]),
        (("01/02/1970", "02/01/1970"), Spelling(dayfirst=True), [31 * 86400, 86400]),
        (("12 kg", "3.5 kg"), Spelling(), [12, 3.5]),
        (("$5", "(3)", "−2", "1 200", "4-"), Spelling(), [5, -3, -2, 1200, -4]),
        (("50%", "0", "2.5 %"), Spelling(), [0.5, 0, 0.025]),
    ],
)
def test_keys_settle_it(tmp_path, cells, spelling, values):
    matrix = from_text(tmp_path, column(*cells), spelling=spelling).dataset.matrix
    np.testing.assert_array_equal(matrix[: len(values), 0], values)


@pytest.mark.parametrize(
    ("labels", "task", "classes"),
    [
        (["NA", "EU"], "auto", ["EU", "NA"]),
        (["1.1", "1.10"], "classification", ["1.1", "1.10"]),
        (["01", "1"], "auto", ["01", "1"]),
        (["-1", "10", "2", "NA", ""], "auto", [-1, 2, 10]),
        (["0", "0.0", "0", "1", "1", "1.0"], "auto", [0, 1]),
        (["a", "A"], "auto", ["A", "a"]),
        (["0.5", "2"], "auto", None),
    ],
)
def test_labels_stay_as_written(tmp_path, labels, task, classes):
    text = "x,y\n" + "".join(f"{row}.5,{label}\n" for row, label in enumerate(labels * 8))
    found = from_text(tmp_path, text, task=task).dataset.classes
    assert (found and found[0].tolist()) == classes


@pytest.mark.parametrize(
    ("head", "names", "n_rows"),
    [
        ("400.5,402.5,y", ["400.5", "402.5", "y"], 9),
        ("# made by x, y, z\n# more\na,b,y", ["a", "b", "y"], 9),
        ("# a,b,y", ["a", "b", "y"], 9),
        ("0.5,,\n1,2,3.5", ["column_1", "column_2", "column_3"], 11),
    ],
)
def test_headers(tmp_path, head, names, n_rows):
    (tmp_path / "t.csv").write_text(f"{head}\n" + "1.5,2,3\n" * 9)
    frame = TableFile(tmp_path / "t.csv", Layout(known_names=("y",))).read().frame()
    assert (list(frame), len(frame)) == (names, n_rows)


def test_a_sheets_own_numbers_are_not_respelled(tmp_path):
    pd.DataFrame({"x": [1.001, 1.011] * 5, "z": ["0,5", "1,5"] * 5, "y": list("ab") * 5}).to_excel(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx", "y").dataset.matrix[0].tolist() == [1.001, 0.5]


@pytest.mark.parametrize("digits", [-3, -4])
def test_rounded_prices_are_quantities(tmp_path, digits):
    prices = np.random.default_rng(0).lognormal(12, 0.3, 900).round(digits).astype(int)
    text = "x,y\n" + "".join(f"{row}.5,{price}\n" for row, price in enumerate(prices))
    assert from_text(tmp_path, text).task == "regression"


def reviews(separator, layout, odd):
    rows = [{"y": "ab"[row % 2], "n": str(row % 7), "t": odd.get(row, f"some words w{row} here")} for row in range(60)]
    return "".join(separator.join(row[name] for name in layout) + "\n" for row in [{own: own for own in "ynt"}, *rows])


@pytest.mark.parametrize("separator", "\t,;")
@pytest.mark.parametrize("layout", ["yt", "ty", "ytn", "ynt"])
@pytest.mark.parametrize("later", ['a pipe of 12"', 'the "big" one'])
def test_a_stray_quote_swallows_no_rows(tmp_path, separator, layout, later):
    with refused("Line 12 .* opens a quote that is never closed"):
        from_text(tmp_path, reviews(separator, layout, {10: '"as she said', 30: later}), text=("t",))


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("layout", ["tny", "ynt"])
@pytest.mark.parametrize("odd", [{10: '"a', 30: '"b'}, {10: '"a'}, {59: '"a'}], ids=["paired", "alone", "last"])
def test_a_stray_quote_is_found_on_any_line_and_under_any_line_ending(tmp_path, ending, layout, odd):
    with refused(f"Line {min(odd) + 2} .* opens a quote that is never closed"):
        from_text(tmp_path, reviews(",", layout, odd).replace("\n", ending), drop=("t",))


@pytest.mark.parametrize("layout", ["ty" + "n" * 300, "n" * 150 + "ty" + "n" * 300], ids=["first", "inner"])
def test_a_stray_quote_swallows_no_rows_of_a_wide_table(tmp_path, layout):
    names = ",".join(name if name in "ty" else f"x{at}" for at, name in enumerate(layout))
    rows = reviews(",", layout, {10: '"as she said', 30: 'a pipe of 12"'}).split("\n", 1)[1]
    with refused("Line 12 .* opens a quote that is never closed"):
        from_text(tmp_path, f"{names}\n{rows}", drop=("t",))


@pytest.mark.parametrize("layout", ["yt", "ty", "ynt"])
def test_quoted_text_may_have_lines_that_look_like_rows(tmp_path, layout):
    odd = {10: '"dear all\nred, green, blue"', 20: '"one\ntwo, three\nfour, five"', 30: '"a ""b""\n\nc"'}
    assert len(from_text(tmp_path, reviews(",", layout, odd), text=("t",)).dataset) == 60


def test_a_headerless_file_loses_no_row(tmp_path):
    (tmp_path / "t.data").write_text("5.1,3.5,setosa\n4.9,3.0,other\n" * 6)
    assert len(read(tmp_path / "t.data", "column_3").dataset) == 12


def test_identifiers_are_left_out_until_asked_for(tmp_path, birds):
    birds.assign(count=np.r_[1:71, 1:51], Comments=[f"seen by the old hut {n}" for n in range(120)]).to_csv(
        tmp_path / "b.csv"
    )
    roles = {c.name: c.role for c in read(tmp_path / "b.csv").dataset.schema.columns}
    assert [roles[name] for name in ("Unnamed: 0", "Bird ID", "count", "Comments")] == [
        "row number",
        "identifier",
        "row number",
        "free text",
    ]
    used = read(tmp_path / "b.csv", features=("*", "bird id"), drop=("mass",)).dataset.schema.used
    assert [c.name for c in used] == ["Bird ID", "width (cm)", "island", "ringed", "seen"]


def test_arrays(tmp_path):
    X, y = np.random.default_rng(0).normal(size=(30, 2, 2)).astype(">f4"), np.array([b"a", b"b"] * 15)
    X[3, 0, 0] = np.nan
    np.savez(tmp_path / "a.npz", X=X, y=y)
    dataset = read(tmp_path / "a.npz", None).dataset
    np.testing.assert_array_equal(dataset.matrix, X.reshape(30, 4))
    assert dataset.classes[0].tolist() == ["a", "b"] and dataset.schema
    np.savez(tmp_path / "a.npz", X=X, y=y.astype(object))
    with refused("never unpickles"):
        read(tmp_path / "a.npz", None)


@given(st.lists(st.floats(-1e15, 1e15), min_size=1, max_size=8), st.sampled_from(".,"), st.booleans())
def test_numbers_survive_any_spelling(values, decimal, grouped):
    swap = str.maketrans(",.", ".," if decimal == "," else ",.")
    cells = [(f"{value:,.2f}" if grouped else f"{value:.2f}").translate(swap) for value in values]
    parsed, unreadable, _ = parse_numbers(pa.array(cells), Spelling())
    assert parsed.tolist() == [float(f"{value:.2f}") for value in values] and not unreadable.any()


@given(
    st.dates(pd.Timestamp("1900").date(), pd.Timestamp("2200").date()),
    st.sampled_from(["%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%Y-%m-%dT00:00:00Z"]),
)
def test_dates_survive_any_spelling(day, pattern):
    assert parse_dates(pa.array([day.strftime(pattern)]), Spelling())[0] == [pd.Timestamp(day).timestamp()]


def test_only_formulas_get_an_apostrophe(tmp_path):
    cells = ["=1+1", "+x", "-1", "-1,5e3", "@a", "a=b", '"q"', "-2+3"]
    write_table(tmp_path / "o.csv", [pd.DataFrame({"=name": cells, "n": -1.5})])
    written = pd.read_csv(tmp_path / "o.csv", dtype=str)
    assert written["'=name"].tolist() == ["'=1+1", "'+x", "-1", "-1,5e3", "'@a", "a=b", '"q"', "'-2+3"]
    assert set(written.n) == {"-1.5"}


def test_missing_objects_are_written_as_empty_cells(tmp_path):
    cells = {"a": [np.nan, np.nan], "b": [pd.NaT, None], "c": [1, "x"]}
    write_table(tmp_path / "o.csv", [pd.DataFrame(cells, dtype=object)])
    assert (tmp_path / "o.csv").read_text() == "a,b,c\n,,1\n,,x\n"


def test_held_out_queries_do_not_undo_the_users_own_shuffle(tmp_path):
    np.save(tmp_path / "v.npy", np.random.default_rng(0).permutation(5000)[:, None])
    queries = load_problem(Settings("recall", DataSettings(path=str(tmp_path / "v.npy")))).held_out.matrix
    assert queries.mean() == pytest.approx(2500, abs=200)


@given(
    st.lists(
        st.lists(st.sampled_from(["", "NA", " ", "-", "7", "-3.5", " 2", "1e3", "4.", "x", "1,5"]), min_size=1),
        min_size=1,
    ),
    st.sampled_from(".,"),
)
def test_the_quick_cast_agrees_with_the_full_parser(chunks, decimal):
    text, spelling = pa.chunked_array(chunks, pa.string()), Spelling(decimal)
    with mock.patch.object(numbers, "_SHORT_CHUNK", 0):
        quick = numbers.plain_numbers(text, spelling, None)
    values, unreadable, _ = parse_numbers(trimmed(text.combine_chunks()), spelling)
    assert (quick is None) == unreadable.any()
    if quick:
        np.testing.assert_array_equal(quick[0], values)
