import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from torch_rgmp.io import read, read_batches

WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=","),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "parquet": lambda frame, path: frame.to_parquet(path),
}


@pytest.mark.parametrize("format", WRITERS)
def test_the_last_row_decides_for_the_first_batch(tmp_path, format):
    frame = pd.DataFrame(
        {
            "code": ["1"] * 1099 + ["007"],
            "x": [1.234] * 1099 + [0.5],
            "n": pd.array([1] * 1099 + [None]),
            "tags": ["b"] * 1099 + ["a|b"],
        }
    )
    WRITERS[format](frame, path := tmp_path / f"t.{format}")
    whole, batches = read(path, "tags"), list(read_batches(path, "tags", batch_size=500))
    assert [len(batch) for batch in batches] == [500, 500, 100]
    assert batches[0].X.iloc[0].tolist() == ["1", 1.234, 1.0]
    assert all(batch.X.dtypes.equals(whole.X.dtypes) for batch in batches)
    pd.testing.assert_frame_equal(pd.concat([batch.X for batch in batches]), whole.X)
    assert_array_equal(np.vstack([batch.y for batch in batches]), whole.y)


@pytest.mark.parametrize("format", WRITERS)
def test_memory_does_not_grow_with_the_file(tmp_path, format):
    def peak(rows):
        frame = pd.DataFrame({"text": [f"{i} " + "word " * 200 for i in range(rows)]})
        WRITERS[format](frame, path := tmp_path / f"t.{format}")
        tracemalloc.start()
        try:
            assert sum(map(len, read_batches(path, batch_size=500))) == rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(12_000) < 1.5 * peak(4_000)


def test_other_formats_are_sliced(write):
    batches = list(
        read_batches(write("a.svm", "0 0:1\n1 0:2\n0 0:3\n"), batch_size=2, n_features=2)
    )
    assert [batch.X.toarray().tolist() for batch in batches] == [[[1, 0], [2, 0]], [[3, 0]]]
    with pytest.raises(ValueError, match="batch_size"):
        read_batches(write("a.svm", "0 0:1\n"), batch_size=0)
