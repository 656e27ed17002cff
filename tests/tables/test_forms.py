"""Tables as they are distributed: aligned text, workbooks, ARFF and LIBSVM, with their habits."""

import bz2
import pickle
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from refusals import refused
from scipy.io import arff
from sklearn.datasets import dump_svmlight_file

from nearlab import InputError, KNNRegressor, load
from nearlab.cli.errors import worded
from nearlab.tables import DataSettings, Layout, NewRows, Spelling, read_labelled, read_unlabelled
from nearlab.tables.readers import delimited

RNG = np.random.default_rng(3)
X = np.column_stack([RNG.normal(20, 9, 60).round(1), RNG.lognormal(3, 1.5, 60).round(2), RNG.integers(1, 40, 60)])
Y = RNG.choice(["oak", "ash", "elm"], 60).tolist()
ROWS = [[float(a), float(b), int(c), label] for (a, b, c), label in zip(X, Y, strict=True)]
NAMES = ["a", "b", "c", "y"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text, name="t.txt"):
    Path(name).write_text(text, encoding="utf-8")
    return name


def lines(pattern, rows=ROWS):
    return "".join(pattern.format(*row) + "\n" for row in rows)


def read(path, target="y", **settings):
    return read_labelled(DataSettings(path=path, target=target, **settings))


def predicted(training, path):
    rows = NewRows(training.rows, DataSettings(path=path))
    return np.vstack([rows.match.encode(piece) for piece in rows.pieces(7)])


def assert_clean(read, matrix=X, labels=Y):
    np.testing.assert_array_equal(read.rows.matrix, matrix)
    assert read.rows.classes[0][read.rows.targets[:, 0]].tolist() == labels


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(
    "pattern",
    [
        "{:>8}{:>10}{:>4}  {}",
        "{:<8} {:<9} {:<3} {:<6}",
        " {} {} {} {} ",
        '{:<8}{:<10}{}\t"{}"',
        "{:<8}{:<10}{:<4}{} ;",
        "{},{},{},{};;;",
        "{};{};{};{},,",
        "{};{};{};{};,",
        "{}\t{}\t{}\t{};",
        "{},{},{},{}|",
        "{}, {}, {}, {}",
    ],
)
def test_alignment_and_stray_separators_change_nothing(pattern, named):
    text = lines(pattern, [NAMES] * named + ROWS)
    assert_clean(training := read(saved(text), "y" if named else "column_4"))
    np.testing.assert_array_equal(predicted(training, "t.txt"), X)


@given(st.randoms(), st.sampled_from([" ", "\t"]))
def test_any_runs_of_blanks_part_the_cells(random, blank):
    rows = ("".join(f"{cell}{blank * random.randint(1, 3)}" for cell in row).strip() for row in [NAMES, *ROWS[:20]])
    assert_clean(read(saved("\n".join(rows))), X[:20], Y[:20])


def test_aligned_text_may_have_titles_spaces_in_words_and_decimal_commas(monkeypatch):
    monkeypatch.setattr(delimited, "_PIECE_BYTES", 300)
    labels = [label.replace("oak", "red oak") for label in Y]
    rows = [[*row[:3], label] for row, label in zip(ROWS, labels, strict=True)]
    table = lines("{:>12}{:>10}{:>4}  {}", [["trunk size", *NAMES[1:]], *rows])
    assert_clean(read(saved(f"Trees of 1990\n\n{table}\nSource: the hut\n")), X, labels)
    assert_clean(read(saved(lines("{:>8}{:>10}{:>4}  {}").replace(".", ",")), "column_4"))
    assert_clean(read(saved("# a b c y\n" + lines("{} {} {} {}"))))


@pytest.mark.parametrize("separator", ["\t", " "])
def test_empty_cells_are_not_taken_for_alignment(separator):
    table = pd.DataFrame(ROWS, columns=NAMES)
    table.loc[::7, "b"] = table.loc[3::9, "a"] = np.nan
    for header in (True, False):
        table.to_csv("t.txt", sep=separator, index=False, header=header)
        assert_clean(read("t.txt", "y" if header else "column_4"), table[NAMES[:3]])


def test_gaps_that_could_shift_cells_are_named():
    with refused("Line 61.*3 cells, but there are 4"):
        read(saved(lines("{:>8}{:>10}{:>4}  {}") + "     1.5             3  oak\n"), "column_4")
    saved(lines("{}\t\t{}\t{}\t{}", ROWS[:30]) + lines("{}\t{}\t\t{}\t{}", ROWS[30:]))
    with refused("two tabs.*data.separator=tab.*data.separator=space"):
        read("t.txt", "column_4")
    assert_clean(read("t.txt", "column_4", layout=Layout(" ")))
    assert read("t.txt", "column_5", layout=Layout("\t")).rows.matrix.shape == (60, 4)


def test_a_first_row_of_words_or_gaps_is_a_row():
    words = [[RNG.choice(["y", "n", "?"]), RNG.choice(["tall", "low"]), label] for label in Y]
    assert len(read(saved(lines("{},{},{}", words)), "column_3").rows.matrix) == 60
    with refused("no column 'oak'.*data.header=1"):
        read("t.txt", "oak")
    assert len(read(saved("?,2.5,3,oak\n" + lines("{},{},{},{}")), "column_4").rows.matrix) == 61


@pytest.mark.parametrize(
    "text", ["milk,tea,y\n" + "milk,,a\n,tea,b\nmilk,tea,a\n" * 2, "y,text\n" + "y,hello\nn,bye\nn,hello\n" * 2]
)
def test_a_name_may_also_be_a_value(text):
    assert (
        len(
            read(
                saved(text), features=tuple(text.split()[0].replace("y,", "").replace(",y", "").split(","))
            ).rows.matrix
        )
        == 6
    )


def test_sample_numbers_without_a_header_are_no_features():
    def with_first(numbers):
        return saved(lines("{},{},{},{},{}", [[number, *row] for number, row in zip(numbers, ROWS, strict=True)]))

    scattered = RNG.choice(np.arange(800_000, 990_000), 60, replace=False)
    for numbers in (np.sort(scattered), range(5001, 5061)):
        assert_clean(read(with_first(numbers), "column_5"))
    with refused(r"data.drop=column_1.*data.features='\*,column_1'"):
        read(with_first(scattered), "column_5")
    assert_clean(read("t.txt", "column_5", features=("*", "column_1")), np.column_stack([scattered, X]))
    assert_clean(read(with_first(range(1950, 2010)), "column_5"), np.column_stack([range(1950, 2010), X]))


def test_a_final_full_stop_makes_no_other_label_or_category():
    plain = "1.5,Acme Inc.,NY,yes,<=5K\n2.5,Bolt,LA,no,>5K\n" * 3
    stopped = "1.5,Acme Inc,NY.,yes.,<=5K.\n2.5,Bolt.,LA.,no.,>5K.\n"
    training = read(saved(plain), "column_5", test=saved("|1x3 Cross validator\n" + stopped * 2, "test.txt"))
    assert training.held_out.matrix.tolist() == training.rows.matrix[:4].tolist()
    assert training.held_out.targets.tolist() == [[0], [1]] * 2 and len(training.held_out.classes[0]) == 2
    assert_clean(
        read(saved(stopped * 5 + plain), "column_5"), np.tile(training.rows.matrix[:2], (8, 1)), ["<=5K", ">5K"] * 8
    )


@pytest.mark.parametrize("units", ["cm,kg,,", "[m],(per day),years,-", "°C,mg/L,%,class"])
def test_a_row_of_units_is_left_out(units):
    training = read(saved(f"a,b,c,y\n{units}\n" + lines("{},{},{},{}")))
    assert_clean(training)
    assert training.notes == ["Left out as a row of units: line 2."]


def test_a_bad_first_row_is_no_row_of_units():
    with refused("line 2: 'tall'"):
        read(saved("a,b,c,y\ntall,,,fir\n" + lines("{},{},{},{}")))


def test_units_are_not_mixed_but_codes_may_end_in_letters():
    with refused("line 3: '1.2 kg' is in 'kg', but other cells are in 'g'.*data.categorical"):
        read(saved("x,y\n" + "500 g,a\n1.2 kg,b\n" * 4))
    assert read(saved("x,y\n" + "12A,a\n14C,b\n" * 4)).rows.schema.roles == ("category",)


def test_new_dates_may_be_a_spreadsheets_serial_numbers():
    training = read(saved("d,y\n" + "2023-03-01,a\n2023-03-20,b\n" * 3))
    expected = [[pd.Timestamp(text).timestamp()] for text in ("2023-03-15", "2023-03-15 18:00")]
    assert predicted(training, saved("d\n45000\n45000.75\n")).tolist() == expected
    assert predicted(training, workbook(rows=[["d"], [45000], [45000.75]])).tolist() == expected
    with refused("'20230315' is not a date"):
        predicted(training, saved("d\n20230315\n"))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("y", RNG.choice(np.arange(30) * 1000 + 5000, 900, p=0.9 ** np.arange(30) / (0.9 ** np.arange(30)).sum())),
        ("y", RNG.lognormal(4, 0.5, 900).astype(int) * 100 + 99),
        ("y", [f"${value}" for value in RNG.integers(20, 60, 900)]),
        ("SalePrice", RNG.integers(20, 60, 900)),
    ],
)
def test_whole_prices_are_quantities(name, values):
    assert read(saved(f"x,{name}\n" + lines("{}.5,{}", enumerate(values))), name).rows.classes is None


def workbook(merged=(), hidden=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "veryHidden" if title in hidden else "visible"
        for row in rows:
            sheet.append(row)
    for cells in merged:
        sheet.merge_cells(cells)
    book.active = sheet
    book.save("t.xlsx")
    return "t.xlsx"


@pytest.mark.parametrize(
    "cover",
    [[["Trees"], [], ["Measured in 1990."]], [["Column", "Meaning"], *([name, f"About {name}"] for name in NAMES)], []],
)
def test_the_visible_sheet_with_the_table_is_read(cover):
    workbook(old=[NAMES, *ROWS[:9]], cover=cover, trees=[NAMES, *ROWS], hidden=["old"])
    assert_clean(training := read("t.xlsx"))
    assert "'trees'" in training.notes[0]
    np.testing.assert_array_equal(predicted(training, "t.xlsx"), X)
    assert_clean(read("t.xlsx", layout=Layout(sheet="old")), X[:9], Y[:9])
    assert_clean(read(workbook(cover=cover, trees=ROWS), "column_4"))


def test_merged_cells_hold_their_value_throughout():
    title, groups, names = ["Trees"], ["leaf", None, "c", "y"], ["a", "b"]
    merged = ["A1:D1", "A2:B2", "C2:C3", "D2:D3", "D4:D6", "A7:B8", "A64:D64"]
    matrix = X.copy()
    matrix[3:5, :2] = X[3, 0]
    assert_clean(read(workbook(merged, rows=[title, groups, names, *ROWS, ["By hand"]])), matrix, [Y[0]] * 3 + Y[3:])
    twice = [["leaf", None, "root", None, "y"], ["a", "b", "a", "b"], *([1.5, *row] for row in ROWS)]
    columns = read(workbook(["A1:B1", "C1:D1"], rows=twice)).rows.schema.columns
    assert [column.name for column in columns] == ["leaf a", "leaf b", "root a", "root b"]


@pytest.mark.parametrize(
    ("cells", "spelling", "value"),
    [
        (["3.000", 2500, 4100.5], Spelling(), 3000),
        (["3.000", 2.5, 4], Spelling(), 3),
        (["3,000", 2500, 950], Spelling(), 3000),
        (["3.000", 2.5, "1,5"], Spelling(), 3000),
        (["3.000", 2.5, 4100], Spelling(","), 3000),
        (["3.000", 2.5, 4100], Spelling(), None),
        (["3.000", "950", "12.500"], Spelling(), None),
    ],
)
def test_text_among_a_sheets_numbers(cells, spelling, value):
    workbook(rows=[["x", "y"], *zip(cells * 2, "ababab", strict=True)])
    if value is None:
        with refused(r"sheet row 2: '3.000'.*data\.decimal"):
            read("t.xlsx")
    else:
        assert read("t.xlsx", spelling=spelling).rows.matrix[:2, 0].tolist() == [value, cells[1]]


ARFF = """% It's a comment
@RELATION 'two trees'
@Attribute 'trunk size' REAL % cm
@attribute grade {3, 1,
   2}
@attribute "place"\t{'Dream, East',"O'Hara",'50% \\'wet\\''}
@attribute seen date "dd.MM.yyyy HH:mm"
@attribute y {0,1}
@DATA
1.250,1,'Dream, East','02.01.1970 00:00',1 % first
% no row
?, 2, "O'Hara", ?, 0

{0 2.5, 2 '50% \\'wet\\'', 3 "01.01.1970 00:01", 4 1}
{}
"""


def test_arff_in_all_its_parts():
    expected = [[1.25, 0, 1, 86400], [np.nan, 1, 2, np.nan], [2.5, 2, 0, 60], [0, 2, 1, np.nan]]
    assert_clean(training := read(saved(ARFF, "t.arff")), expected, [1, 0, 1, 0])
    assert training.rows.schema.roles == ("number", "category", "category", "date")
    Path("t.arff.bz2").write_bytes(bz2.compress(ARFF.encode()))
    np.testing.assert_array_equal(predicted(training, "t.arff.bz2"), expected)


def test_arff_agrees_with_scipy():
    head = "@relation t\n" + lines("@attribute {} numeric", "abc") + "@attribute y {oak,ash,elm}\n@data\n"
    records = arff.loadarff(saved(head + lines("{},{},{},{}"), "t.arff"))[0]
    assert_clean(read("t.arff"), records[NAMES[:3]].tolist(), records["y"].astype(str).tolist())


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.arff", ARFF + "1,7,?,?,1", "'grade', line 16: '7' is not one of the declared"),
        ("t.arff", ARFF + "1,1,?,1970,1", "line 16: '1970' is not a date"),
        ("t.arff", ARFF + "1,1,?", "Line 16.*3 values"),
        ("t.arff", ARFF + "{9 1}", "Line 16.*sparse"),
        ("t.arff", ARFF + "1,1,?,?,1,{5}", "Line 16.*weight"),
        ("t.arff", "a,y\n1,2\n", "no @attribute"),
        ("t.txt", ARFF, r"ends in \.arff"),
        ("t.txt", "1 1:2 3:4\n-1 2:1 3:0.5\n", r"ends in \.libsvm"),
        ("t.svm", "1 1:2\n\n2 2:1\n1 3:x\n2 1:1\n", "Line 4"),
        ("t.svm", "1 1:2\n2 2000000000:nan\n", "Line 2.*not finite"),
    ],
)
def test_faults_in_other_formats_are_named(name, text, message):
    with refused(message):
        read(saved(text, name))


@pytest.mark.parametrize("zero_based", [True, False])
def test_libsvm_files_agree_on_columns_that_one_of_them_lacks(zero_based):
    labels, fewer = np.arange(60) % 3 - 1, X * [0, 1, 0]
    dump_svmlight_file(X, labels, "t.svm", zero_based=zero_based, query_id=np.arange(60) // 6, comment="trees")
    dump_svmlight_file(fewer, labels, "test.libsvm", zero_based=zero_based)
    assert_clean(training := read("t.svm", None, test="test.libsvm"), X, labels.tolist())
    np.testing.assert_array_equal(training.held_out.matrix, fewer)
    assert predicted(training, saved(f"{2 - zero_based}:5 9:1\n", "new.svm")).tolist() == [[0, 5, 0]]
    assert len(set(read("t.svm", None, group="qid").groups)) == 10
    np.testing.assert_array_equal(read_unlabelled(DataSettings(path="t.svm")).rows.matrix, X)


def with_code(code, values, every=10):
    return np.where(np.arange(len(values)) % every == 3, code, values)


def table_of(**columns):
    pd.DataFrame({"y": Y} | columns).to_csv("t.csv", index=False)
    return "t.csv"


@pytest.mark.parametrize("code", [-200, 9999, -999.9, -99, 999.9, -32768])
def test_a_code_far_outside_the_range_is_missing(code):
    training = read(table_of(a=with_code(code, X[:, 0]), c=X[:, 2]))
    assert_clean(training, np.column_stack([with_code(np.nan, X[:, 0]), X[:, 2]]))
    assert f"{code} counts as missing in 'a'," in training.notes[0] and "data.missing=NaN" in training.notes[0]
    assert np.isnan(predicted(training, saved(f"a,c\n{code},{code}\n"))).all()
    assert read("t.csv", spelling=Spelling(missing=("NaN",))).rows.matrix[3, 0] == code


def test_codes_are_shared_by_columns_and_may_be_several():
    wide, both = np.linspace(600.5, 2000, 60), with_code(-999, with_code(9999, X[:, 0]), 7)
    matrix = read(table_of(a=with_code(-200, X[:, 0]), b=with_code(-200, wide, 60), c=both)).rows.matrix
    assert np.isnan(matrix).sum(axis=0).tolist() == [6, 1, 14]


@pytest.mark.parametrize(
    "values",
    [
        with_code(0, X[:, 0] + 5000),
        with_code(-1, X[:, 2]),
        with_code(99, X[:, 2] + 50),
        with_code(5000, X[:, 2]),
        with_code(9999, X[:, 2], 60),
        with_code(-200, X[:, 0] * 10 - 200),
        np.tile([199, 249, 299, 999], 15),
        np.tile([0, 999], 30),
    ],
)
def test_real_spikes_stay(values):
    training = read(table_of(a=values))
    assert training.rows.matrix[:, 0].tolist() == values.tolist() and not training.notes


def test_a_possible_cap_is_asked_about():
    table_of(gain=with_code(99999, X[:, 2] * 1000))
    with refused("'gain' holds 99999 in 6 rows.*data.missing=99999.*data.missing=NaN"):
        read("t.csv")
    assert np.isnan(read("t.csv", spelling=Spelling(missing=("99999",))).rows.matrix).sum() == 6


def test_a_code_in_the_target_is_no_quantity_but_may_be_a_class():
    training = read(table_of(a=X[:, 1], y=with_code(-200, X[:, 0])), test="t.csv")
    assert len(training.rows.matrix) == len(training.held_out.matrix) == 54 and training.rows.targets.min() > -200
    assert read(table_of(a=X[:, 1], y=with_code(99, np.arange(60) % 2))).rows.classes[0].tolist() == [0, 1, 99]


def test_a_code_that_only_new_rows_have_is_asked_about():
    Path(table_of(a=with_code(-200, X[:, 0]))).rename("new.csv")
    with pytest.raises(InputError, match="holds -200 in 6 rows"):
        read(table_of(a=X[:, 0]), test="new.csv")
    assert np.isnan(read("t.csv", test="new.csv", spelling=Spelling(missing=("-200",))).held_out.matrix).sum() == 6
    assert read("t.csv", test="new.csv", spelling=Spelling(missing=("NaN",))).held_out.matrix.min() == -200


@pytest.mark.parametrize(("prices", "are_classes"), [(range(699, 1300, 100), False), (range(1, 5), True)])
def test_a_few_prices_are_quantities_but_price_bands_are_classes(prices, are_classes):
    pd.DataFrame({"a": X[:, 0], "price": np.resize(prices, len(X))}).to_csv("t.csv", index=False)
    assert bool(read_labelled(DataSettings(path="t.csv", target="price")).rows.classes) == are_classes


def test_a_saved_model_remembers_codes_but_a_dataframe_has_none(nearlab):
    nearlab(f"data.path={table_of(a=with_code(-200, X[:, 0]))}", "data.target=y", "k=3", "scaling=none", "out=run")
    frame = pd.read_csv("t.csv")[["a"]]
    assert np.isnan(load("run/model.nearlab").encode(frame)).sum() == 6
    np.testing.assert_array_equal(KNNRegressor().fit(frame, X[:, 1]).encode(frame), frame)


def test_an_error_is_worded_for_its_reader():
    with pytest.raises(InputError) as caught:
        KNNRegressor(1).fit(pd.DataFrame({"Set data.x": ["1,234", "5"]}), [1.0, 2.0])
    error = pickle.loads(pickle.dumps(caught.value))
    cause = "Column 'Set data.x', row 0: '1,234' could have a decimal mark or a thousands separator."
    assert str(error) == f"{cause} Convert the column first."
    assert worded(error) == f"{cause} Set data.decimal=comma, or data.decimal=point."


@pytest.mark.parametrize("dialect", [{}, {"sep": ";", "decimal": ","}])
def test_a_wide_table_is_typed_as_its_columns_are_alone(dialect):
    narrow = pd.DataFrame(ROWS, columns=NAMES).assign(gaps=with_code(np.nan, X[:, 0]), round=X[:, 2], n=range(60))
    wide = pd.concat([narrow, pd.DataFrame(RNG.integers(0, 9, (60, 250))).add_prefix("v")], axis=1)
    for name, table in (("narrow.csv", narrow), ("wide.csv", wide)):
        table.to_csv(name, index=False, na_rep="NA", **dialect)
    alone, together = read("narrow.csv").rows, read("wide.csv").rows
    assert together.schema.columns[:6] == alone.schema.columns
    np.testing.assert_array_equal(together.matrix, wide.drop(columns=["y", "n"]))
