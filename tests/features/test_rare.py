import json

import numpy as np
import pandas as pd
import pytest

from torch_rgmp.features import TableEncoder, hashed


def test_hashes_never_change():
    assert hashed("hello") == 0x248BFA47_BB4ABCAD  # MurmurHash3's, for the seeds 0 and 1
    assert hashed("\ud800") != hashed("\ud801")  # a broken pair of surrogates is text too


def test_a_rare_level_is_read_like_an_unseen_one_and_the_others_as_before():
    frame = pd.DataFrame({"zip": ["02134"] * 3 + ["Leeds"] * 3 + ["90210", "York", "York"]})
    encoder = TableEncoder({"zip": "category"}).fit(frame).without_rare(frame)
    encoder = TableEncoder.from_state(json.loads(json.dumps(encoder.state())))
    assert encoder.describe() == ["zip: category, 2 levels"]
    with pytest.warns(UserWarning, match="'York' is not a level"):
        found = encoder.transform(pd.DataFrame({"zip": ["2134", "LEEDS", "York"]}))
    assert found.tolist() == [[1, 0], [0, 1], [0, 0]]


@pytest.mark.parametrize(
    "cells", [["12 zorb", "1961-03-04", 731.5], ["9 quux", "2003-07-08", -4.0]]
)
def test_columns_that_one_row_fills_keep_nothing_of_it(cells):
    frame = pd.DataFrame([cells] + [[None] * 3] * 9, columns=["dose", "born", "level"])
    types = {"dose": "number", "born": "date", "level": "number"}
    dose, born, level = TableEncoder(types).fit(frame).without_rare(frame).state()["columns"]
    assert (dose["unit"], dose["centre"], level["centre"]) == (None, 0, 0)
    assert born["format"]["last_year"] == 2068 and not np.any(born["centres"])


def test_a_sparse_columns_scale_is_not_its_largest_value():
    frame = pd.DataFrame({"paid": pd.arrays.SparseArray([0, 731.5, 3, 0, 5, 6], fill_value=0)})
    assert TableEncoder().fit(frame).without_rare(frame).state()["columns"][0]["spread"] == 8
