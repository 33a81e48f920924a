import csv
import json

import numpy as np
import openpyxl
import pandas as pd
import pyarrow.parquet
import pytest

from torch_rgmp.cli._output import TABLES
from torch_rgmp.io import _write, read, write_table

pytestmark = pytest.mark.filterwarnings("error")

TABLE = pd.DataFrame(
    {
        "code": ["007", "8"],
        "x": np.float32([0.1, np.nan]),
        "n": [1, -2],
        "tags": [["体育", "é"], []],
    }
)


def cells(path):
    return [[(c.value, c.data_type) for c in row] for row in openpyxl.load_workbook(path).active]


def test_the_command_offers_every_format():
    assert TABLES == _write.SUFFIXES


@pytest.mark.parametrize("suffix", TABLES)
@pytest.mark.parametrize("batches", [[TABLE], [TABLE[:0], TABLE[1:], TABLE[:1]]], ids=["1", "3"])
def test_what_is_written_reads_back(tmp_path, suffix, batches):
    write_table(path := tmp_path / f"t{suffix}", iter(batches))
    data = read(path, "tags")
    order = np.argsort(-data.X["n"].to_numpy())
    assert data.X["code"][order].tolist() == ["007", "8"]
    np.testing.assert_allclose(data.X[["x", "n"]].iloc[order], [[0.1, 1], [np.nan, -2]], 1e-7)
    assert data.label_names == ["é", "体育"] and data.y[order].tolist() == [[1, 1], [0, 0]]


def test_formulas_in_a_csv_stay_text_and_numbers_stay_numbers(tmp_path):
    column = ["=1+1", "+1", "-a", "@a", " =a", "\ta", ["=a", "b"], "-5", -0.5, -1e-9, "a=b"]
    write_table(tmp_path / "a.csv", pd.DataFrame({"=h": column}))
    assert (tmp_path / "a.csv").read_text().splitlines() == [
        *["'=h", "'=1+1", "'+1", "'-a", "'@a", "' =a", "'\ta", "'=a;b"],
        *["-5", "-0.5", "-1e-09", "a=b"],
    ]


def test_text_in_a_workbook_stays_text(tmp_path):
    column = ["=1+1", "#N/A", "007", ["=a", "b"], "\x1b[31m", 12345678901234567890, "_x0041_", 2.5]
    write_table(path := tmp_path / "a.xlsx", pd.DataFrame({"=h": column}))
    texts = ["=h", "=1+1", "#N/A", "007", "=a;b", r"\x1b[31m", "12345678901234567890"]
    assert cells(path)[:7] == [[(text, "s")] for text in texts]
    assert cells(path)[7:] == [[("_x005F_x0041_", "s")], [(2.5, "n")]]


@pytest.mark.parametrize("suffix", TABLES)
def test_text_that_starts_like_a_formula_reads_back(tmp_path, suffix):
    texts = ["-Nx1a", "+4412", "@kim", "=1+1", "'=1+1", "''@a", "'tis", "'-5", "-5", "_x0041_"]
    table = pd.DataFrame({"=h": texts, "tags": [["=a", "b;c"], ["d, e"]] * 5})
    write_table(path := tmp_path / f"t{suffix}", table)
    data = read(path, "tags", tag_separator=";")
    assert data.X["=h"].tolist() == texts
    assert {type(text) for text in data.X["=h"]} == {str}
    assert data.label_names == ["=a", "b;c", "d, e"]


def test_guarded_digits_stay_text(tmp_path):
    write_table(path := tmp_path / "t.csv", pd.DataFrame({"phone": ["+4412", "+4413"]}))
    assert path.read_text() == "phone\n'+4412\n'+4413\n"
    assert read(path).X["phone"].tolist() == ["+4412", "+4413"]


def test_what_a_sheet_cannot_hold_is_refused(tmp_path, monkeypatch):
    write_table(path := tmp_path / "a.xlsx", pd.DataFrame({"text": ["a" * 32_767]}))
    before = path.read_bytes()
    with pytest.raises(ValueError, match="at most 32,767 characters"):
        write_table(path, pd.DataFrame({"text": ["a" * 32_768]}))
    monkeypatch.setattr(_write, "_SHEET_ROWS", 2)
    with pytest.raises(ValueError, match="at most 2 rows"):
        write_table(path, TABLE)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == before


def test_a_csv_for_excel_says_that_it_is_utf_8(tmp_path):
    write_table(tmp_path / "a.csv", TABLE)
    write_table(tmp_path / "b.csv", TABLE, excel=True)
    assert (tmp_path / "b.csv").read_bytes() == b"\xef\xbb\xbf" + (tmp_path / "a.csv").read_bytes()


def test_lists_stay_lists_and_nothing_is_nan(tmp_path):
    write_table(tmp_path / "a.jsonl", TABLE)
    records = list(map(json.loads, (tmp_path / "a.jsonl").read_text("utf-8").splitlines()))
    assert records[0]["x"] == 0.1 and records[1] == {"code": "8", "x": None, "n": -2, "tags": []}
    write_table(tmp_path / "a.parquet", TABLE.assign(mixed=[1, "a"]))
    stored = pyarrow.parquet.read_table(tmp_path / "a.parquet").to_pydict()
    assert (stored["tags"], stored["mixed"]) == ([["体育", "é"], []], ["1", "a"])


def test_an_escape_is_data_in_a_file_but_does_not_reach_the_terminal(tmp_path, capsys):
    table = pd.DataFrame({"tag": ["\x1b[31m", "a\rb"]})
    write_table(None, table[:1])
    assert capsys.readouterr().out == "tag\n\\x1b[31m\n"
    write_table(tmp_path / "a.csv", table)
    with (tmp_path / "a.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [["tag"], ["\x1b[31m"], ["a\nb"]]


@pytest.mark.parametrize(
    ("name", "table", "message"),
    [
        ("a.xls", TABLE, "must end in"),
        ("a.csv", [], "no table"),
        ("a.csv", TABLE[["n", "n"]], "two columns"),
    ],
)
def test_refusals(tmp_path, name, table, message):
    with pytest.raises(ValueError, match=message):
        write_table(tmp_path / name, table)
