"""xlsx, Parquet, JSON Lines and npz."""

import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from torch_rgmp.io import ReadError, read

FRAME = pd.DataFrame(
    {
        "code": ["007", "8"],
        "x": [1.234, np.nan],
        "n": [1, 2],
        "ok": [True, False],
        "t": ["a|b", None],
    }
)
WRITERS = {
    "xlsx": lambda path: FRAME.to_excel(path, index=False),
    "parquet": FRAME.assign(t=[["a", "b"], []]).to_parquet,
    "jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
}


@pytest.mark.parametrize("format", WRITERS)
def test_tables_agree_with_csv(tmp_path, write, format):
    expected = read(write("t.csv", FRAME.to_csv(index=False)), "t")
    WRITERS[format](path := tmp_path / f"t.{format}")
    for file in (path, write("nameless.gz", gzip.compress(path.read_bytes()))):
        data = read(file, "t")
        pd.testing.assert_frame_equal(data.X, expected.X)
        assert_array_equal(data.y, [[1, 1], [0, 0]])


@pytest.mark.parametrize("format", WRITERS)
def test_a_truncated_file(tmp_path, write, format):
    WRITERS[format](path := tmp_path / f"t.{format}")
    with pytest.raises(ReadError, match=rf"cut\.{format}"):
        read(write(f"cut.{format}", path.read_bytes()[:-20]))


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


def test_a_sheet_with_a_title_dates_and_padded_codes(tmp_path):
    day = pd.Timestamp("2024-02-01")
    rows = [["Report"], [], ["code", "day", "tags"], [7, day, 12]]
    book = workbook(path := tmp_path / "t.xlsx", data=rows)
    book["data"]["A4"].number_format = "000"
    book.save(path)
    with pytest.warns(UserWarning, match="row 3: taken as the header"):
        data = read(path, "tags")
    assert data.X.iloc[0].tolist() == ["007", day]
    assert data.label_names == ["12"]


def test_several_sheets(tmp_path):
    workbook(path := tmp_path / "t.xlsx", notes=[["note"], ["hi"]], data=[["x", "t"], [1, "a"]])
    assert read(path, "t").feature_names == ["x"]
    assert read(path, sheet="Notes").feature_names == ["note"]
    with pytest.raises(ReadError, match="sheet= to one of 'notes', 'data'"):
        read(path)


def test_a_formula_without_a_result_is_not_an_empty_cell(tmp_path):
    workbook(path := tmp_path / "t.xlsx", data=[["x", "y"], [1, 2], [1, "=A3+1"]])
    with pytest.raises(ReadError, match="formula in B3"):
        read(path)


def test_records_with_absent_nested_and_respelled_keys(write):
    lines = '{"x": 1, "is": {"a": true}}\n\n{"X": 2, "w": "hi", "is": {"a": false, "b": 1}}\n'
    data = read(write("t.jsonl", lines), "is.*")
    assert data.X.to_dict("list") == {"x": [1, 2], "w": [None, "hi"]}
    assert_array_equal(data.y, [[1, np.nan], [0, 1]])


@pytest.mark.parametrize("line", ['{"x": 1', "[1]", '{"x": 1, "x": 2}', "[" * 5000], ids=range(4))
def test_a_bad_record_is_named(write, line):
    with pytest.raises(ReadError, match=r"t\.jsonl, line 2: expected one JSON object"):
        read(write("t.jsonl", '{"x": 1}\n' + line))


def test_npz(tmp_path):
    X, y = sparse.csr_matrix([[0, 1.5], [2, 0]]), [[1], [np.nan]]
    np.savez(path := tmp_path / "a.npz", X=X.toarray(), y=y, label_names=["a"])
    data = read(path)
    assert data.X.dtype == np.float32 and data.label_names == ["a"]
    assert_array_equal(data.y, y)

    parts = {f"X_{part}": getattr(X, part) for part in ("data", "indices", "indptr", "shape")}
    np.savez_compressed(path, **parts, tags=y)
    data = read(path, "tags")
    assert (data.X != X).nnz == 0 and data.y.shape == (2, 1)

    sparse.save_npz(path, X)
    assert (read(path).X != X).nnz == 0 and read(path).y is None


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": np.array([[{}]])}, "plain arrays"),
        ({"other": [[1]]}, "no array named X"),
        ({"X": [1, 2]}, "must be a matrix"),
        ({"X": [[1]], "y": [[1], [0]]}, "1 rows and the labels 2"),
        ({"X": [[1]], "y": [[2]]}, "is 2, not 0, 1 or NaN"),
        (
            {"X_data": [1], "X_indices": [9], "X_indptr": [0, 1], "X_shape": [1, 2]},
            "cannot be read",
        ),
    ],
)
def test_bad_npz(tmp_path, arrays, message):
    np.savez(path := tmp_path / "a.npz", **arrays)
    with pytest.raises(ReadError, match=message):
        read(path)
