"""What training decided about a column is stored, and applied to new rows."""

import csv
import datetime
import io
import json
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from torch_rgmp.features import TableEncoder
from torch_rgmp.io import read, read_batches

pytestmark = pytest.mark.filterwarnings("error")


def stored(encoder):
    return TableEncoder.from_state(json.loads(json.dumps(encoder.state())))


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def features(training, new, kind=None):
    """Of new cells, under the encoder of a training column."""
    encoder = TableEncoder(kind and {"x": kind}).fit(pd.DataFrame({"x": training}))
    return stored(encoder).transform(pd.DataFrame({"x": new}))


@pytest.fixture
def from_files(tmp_path):
    """The features of a new file, under the encoder of a training file."""

    def run(training, new, new_options=None, **options):
        (tmp_path / "train.csv").write_text(training)
        (tmp_path / "new.csv").write_text(new)
        encoder = stored(TableEncoder().fit(read(tmp_path / "train.csv", **options).X))
        options = encoder.read_options() | (new_options or {})
        batches = read_batches(tmp_path / "new.csv", batch_size=1, **options)
        return pytest.approx(np.vstack([encoder.transform(b.X) for b in batches]).ravel().tolist())

    return run


@pytest.mark.parametrize(
    ("training", "new", "expected"),
    [
        ("x\tn\n5.200\t1\n7.100,25\t1\n12,50\t1\n", "x\tn\n5.200\t1\n", [5200, 1]),
        ("x;n\n1,234;1\n2,5;1\n", "x;n\n1,234;1\n", [1.234, 1]),
        ("x;n\n1,234;1\n2,5;1\n", "N; X\n1;1,234\n", [1.234, 1]),
        ("x\n1,234\n2,5\n", "x\n1,234\n", [1.234]),
        ('x,n\n"1,234.5",1\n', 'x,n\n"1,234",1\n', [1234, 1]),
        # A column of whole numbers takes the mark of its file.
        ("x;y\n7;0,5\n", "x;y\n1.234;2\n", [1234, 2]),
        # Columns that differed in training still do.
        ("x;y\n0.5;0,5\n", "x;y\n1.234;0,5\n", [1.234, 0.5]),
        # A file that was saved in another way shows it, in the column or in another.
        ("x,y\n0.5,0.5\n", "x;y\n1,234;1\n2,5;1\n", [1.234, 1, 2.5, 1]),
        ("x,y\n0.5,0.5\n", "x;y\n1,234;0,5\n", [1.234, 0.5]),
    ],
)
def test_trainings_mark_settles_what_the_new_file_cannot(from_files, training, new, expected):
    header_row = 1 if training.startswith("x\n") else None
    assert (
        from_files(training, new, header_row=header_row, delimiter=header_row and ";") == expected
    )


def test_a_given_mark_is_remembered_and_can_be_given_again(from_files):
    file = "x,n\n1.234,1\n"
    assert from_files(file, file, decimal=",") == [1234, 1]
    assert from_files(file, file, {"decimal": "."}, decimal=",") == [1.234, 1]


def test_a_file_read_without_trainings_mark_is_refused(tmp_path):
    (tmp_path / "train.tsv").write_text("x\tn\n5.200\t1\n12,50\t1\n")
    (tmp_path / "new.tsv").write_text("x\tn\n5.200\t1\n")
    train = read(tmp_path / "train.tsv")
    encoder = TableEncoder().fit(train.X)
    with pytest.raises(ValueError, match=r"column 'x'.*decimal mark.*decimal="):
        encoder.transform(read(tmp_path / "new.tsv").X)
    new = read(tmp_path / "new.tsv", decimals=train.decimals)
    assert encoder.transform(new.X).tolist() == [[5200, 1]]


@pytest.mark.parametrize(
    ("levels", "new"),
    [
        (["02134", "90210"], ["2134", "90210"]),
        (["02134", "90210"], [2134, 90210]),
        (["01", "02"], [1.0, "2.0"]),
        (["2134", "x"], ["02134", "X"]),
        (["1.10", "1.20"], [1.1, "1,2"]),
        (["no", "yes"], ["FALSE", "TRUE"]),
        (["no", "yes"], [False, True]),
        (["N", "Y"], [0, 1]),
        (["maybe", "no", "yes"], ["Maybe", "f", "t"]),
        (["yes"], ["TRUE"]),
    ],
)
def test_a_respelled_level_is_the_same_level(levels, new):
    assert_array_equal(features(levels, new, "category"), np.eye(len(levels)))


@pytest.mark.parametrize(
    ("levels", "new"),
    [
        (["01", "001"], "1"),
        (["F", "M"], "no"),
        (["1", "2"], "TRUE"),
        (["$5", "$7"], "€5"),
        (["12345678901234567890", "1"], "12345678901234567891"),
    ],
)
def test_a_level_is_not_guessed(levels, new):
    with pytest.warns(UserWarning, match="not a level"):
        assert not features(levels, [new], "category").any()


def test_unseen_levels_get_one_warning_with_their_count():
    with pytest.warns(UserWarning, match=r"row 2: 'Rome'.*2 such values in 3 rows") as caught:
        X = features(["Oslo", "Bern"] * 2, ["Oslo", "Rome", None, "Riga", "Rome"])
    assert len(caught) == 1 and X.sum(1).tolist() == [1, 0, 0, 0, 0]


def test_truth_values_in_any_spelling():
    assert features([True, False], ["yes", "N", "TRUE", "0"]).ravel().tolist() == [1, 0, 1, 0]
    with pytest.warns(UserWarning, match="'N' is not a number"):
        assert np.isnan(features([1.5, 7], ["N"]))


BIRTHS = ["28/11/1948", *["01/02/2020"] * 9]


@pytest.mark.parametrize(
    ("training", "new", "meant"),
    [
        (["12/25/2023"], "01/02/2024", "2024-01-02"),
        (["12/25/2023"], "01.02.2024", "2024-02-01"),
        (["12.25.2023"], "01.02.2024", "2024-01-02"),
        (["25.12.2023"], "01/02/2024", "2024-02-01"),
        (BIRTHS, "15/03/55", "1955-03-15"),
        (BIRTHS, "15-Mar-55", "1955-03-15"),
        (BIRTHS, "15/03/25", "2025-03-15"),
        ([*BIRTHS, "31/12/9999"], "15/03/55", "1955-03-15"),
        (pd.to_datetime(["1948-11-28", "2020-02-01"]), "15/03/55", "1955-03-15"),
        (["28/11/2040", "01/02/2080"], "15/03/75", "2075-03-15"),
        (["28/11/23"], "15/03/75", "1975-03-15"),
    ],
)
def test_the_order_and_century_of_dates(training, new, meant):
    assert_array_equal(features(training, [new]), features(training, [meant]))


@pytest.mark.parametrize(
    ("training", "new", "message"),
    [
        (["12/25/2023"], ["01/02/2024", "25/12/2024"], r"row 2: .* with the month first"),
        (["2023-12-25"], ["01/02/2024"], "the day or the month first; write dates as 2024-02-01"),
    ],
)
def test_dates_in_a_doubtful_order_are_refused(training, new, message):
    with pytest.raises(ValueError, match=message):
        features(training, new)


@pytest.mark.parametrize("good", ["2024-01-15", "2,5"])
def test_a_stray_word_costs_only_its_cell(good):
    with pytest.warns(UserWarning, match="row 2: 'TBD' .* read as missing"):
        X = features([good], [good, "TBD", "n/a"])
    assert_array_equal(X[0], features([good], [good])[0])
    assert np.isnan(X[1:]).all()


def amounts(mark):
    swap = str.maketrans(".,", ",.") if mark == "," else {}
    value = st.integers(-2_000_000, 2_000_000).map(lambda n: n / 1000) | st.integers(0, 9999)
    layout = st.sampled_from(["{:,.0f}", "{:.0f}", "{:.3f}", "{:,.2f}", "{:.1f}%", "${:,.0f}"])
    return st.builds(lambda layout, value: layout.format(value).translate(swap), layout, value)


def dates(*layouts):
    day = st.dates(datetime.date(1935, 1, 1), datetime.date(2030, 1, 1))
    return st.builds(datetime.date.strftime, day, st.sampled_from(layouts))


KINDS = [
    amounts("."),
    amounts(","),
    dates("%d/%m/%Y", "%d/%m/%y"),
    dates("%m/%d/%Y", "%m/%d/%y", "%d.%m.%Y"),
    dates("%m.%d.%Y", "%Y-%m-%d", "%d-%b-%y"),
    st.sampled_from(["007", "7", "02134", "1.10", "1.1", "x"]),
    st.sampled_from(["TRUE", "false"]),
    st.sampled_from(["yes", "no", "TRUE", "1"]),
    st.sampled_from(["late parcel again", "12", "a, b; c", "1,234"]),
]


@st.composite
def tables(draw):
    kinds = draw(st.lists(st.sampled_from(KINDS), min_size=1, max_size=3))
    cells = [st.one_of(kind, kind.map(str), st.sampled_from(["", "n/a"])) for kind in kinds]
    return draw(st.lists(st.tuples(st.just("1"), *cells), min_size=1, max_size=6))


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(tables(), st.sampled_from(",;\t"), st.sampled_from([None, ".", ","]))
def test_a_row_has_the_same_features_alone(tmp_path_factory, rows, delimiter, decimal):
    path = tmp_path_factory.getbasetemp() / "rows.csv"

    def written(rows):
        out = io.StringIO()
        csv.writer(out, delimiter=delimiter).writerows(["abcd"[: len(rows[0])], *rows])
        path.write_text(out.getvalue())
        return path

    with warnings.catch_warnings(action="ignore"):
        try:
            frame = read(written(rows), decimal=decimal, header_row=1).X
            encoder = TableEncoder().fit(frame)
        except ValueError:  # an ambiguous training file is refused
            assume(False)
        expected, encoder = dense(encoder.transform(frame)), stored(encoder)
        for row, own in zip(rows, expected, strict=True):
            as_file = read(written([row]), **encoder.read_options()).X
            for alone in (as_file, pd.DataFrame([row], columns=frame.columns)):
                assert_array_equal(dense(encoder.transform(alone))[0], own)


@pytest.mark.parametrize("joiner", [", ", "|", "; "])
def test_a_set_of_levels(joiner):
    training = [
        joiner.join(row) for row in [["Norway", "Spain"], ["Spain"], ["Peru", "Norway"]] * 3
    ]
    new = [joiner.join(["Spain", "Peru"]), "norway", None]
    assert features(training, new).tolist() == [[0, 1, 1], [1, 0, 0], [0, 0, 0]]
    with pytest.warns(UserWarning, match="has a level that the model does not know"):
        assert features(training, [f"Chad{joiner}Peru"]).tolist() == [[0, 1, 0]]


def test_sentences_with_commas_are_no_sets():
    texts = [f"hello, my parcel number {i} has not come yet, thanks" for i in range(20)]
    assert TableEncoder().fit(pd.DataFrame({"x": texts})).columns_ == {"x": "text"}


def test_a_number_with_a_unit():
    assert features(["90 min", "45 min"], ["100 Mins", "7.5min", "3"]).tolist() == [
        [100],
        [7.5],
        [3],
    ]
    with pytest.warns(UserWarning, match="'2 h' is not a number"):
        assert np.isnan(features(["90 min", "45 min"], ["2 h", "5 min"])[0]).all()
    mixed = pd.DataFrame({"x": ["90 min", "45 min", "2 seasons"] * 4})
    assert TableEncoder().fit(mixed).columns_ == {"x": "category"}


def test_one_bad_cell_in_a_long_training_column_is_missing():
    for cells in (["1", "2", "oops"], [1, 2, np.inf], ["2024-01-01", "2024-02-01", "TBD"]):
        with pytest.warns(UserWarning, match="row 41.*missing"):
            assert not np.isnan(features([*cells[:2] * 20, cells[2]], cells[:2])).any()


def test_a_name_wins_over_a_pattern_of_types():
    frame = pd.DataFrame({"n.a": [1, 2], "n.b": [1, 2], "x": [1, 2]})
    encoder = TableEncoder({"n.b": "category", "n.*": "ignore"}).fit(frame)
    assert encoder.columns_ == {"n.a": "ignore", "n.b": "category", "x": "number"}


@pytest.mark.parametrize(
    ("training", "new"),
    [
        (["90 min", "45 min"], ["1.5 h"]),
        (["90 min", "45 min"], ["1.5 h", "5 min", "20 min"] * 3),
        ([1.5, 7], ["low", "high", None, "low"]),
        (["2024-01-15", "2024-02-20"], [45306, 45342]),
    ],
)
def test_a_column_that_is_written_in_another_way_is_refused(training, new):
    with pytest.raises(ValueError, match=r"column 'x', row 1: .* cells cannot be read"):
        features(training, new)


def test_a_given_type_is_final_for_a_column_of_many_words():
    cells = ["5", "7 or 8", "over 9", "ca. 3"]
    with pytest.warns(UserWarning, match="read as missing"):
        assert features(cells, cells, "number")[0] == 5


def test_a_category_with_none_of_its_usual_levels_is_refused():
    with pytest.raises(ValueError, match=r"row 1: 'Telefon' is not a level .* nor is any other"):
        features(["phone", "mail"] * 5, ["Telefon", "Brief", None, "Brief"])
    with pytest.warns(UserWarning, match="not a level"):  # one new level
        assert not features(["phone", "mail"] * 5, ["chat"] * 4).any()
    with pytest.warns(UserWarning, match="not a level"):  # a column in which new ones are usual
        assert not features(["Ann"] * 3 + ["Bo", "Cy"], ["Di", "Ed", "Flo"], "category").any()


@pytest.mark.parametrize("kind", ["category", "set"])
def test_levels_that_differ_in_letter_case_are_one(kind):
    X = features(["PHONE", *["phone", "mail"] * 3], ["phone", "PHONE", "Phone"], kind)
    assert X.tolist() == [[0, 1]] * 3
