"""A model of format version 1 reads its columns as the release did."""

import pandas as pd
from numpy.testing import assert_array_equal

from tests.release.cases_0_1_0 import STORED
from torch_rgmp import load
from torch_rgmp.estimators.storage._migrations.columns import from_version_1, from_version_2
from torch_rgmp.features import Features, FileLayout, _text

RELEASE = STORED / "0.1.0"


def migrated(metadata, **column):
    table = {"layout": "dense", "scale": 1.0, "columns": [{"name": "x", **column}]}
    features = {"width": 1, "table": table, "as_given": False}
    contents = from_version_2(from_version_1({"features": features, "metadata": metadata}))
    return Features.from_state(contents["features"]), contents["metadata"]


def test_the_commands_schema_leaves_the_users_notes():
    layout = {"labels": ["t"], "tag_separator": "|", "zero_based": False, "feature_names": None}
    features, metadata = migrated({"command": layout, "owner": "ops"}, type="id")
    assert features.file == FileLayout(**layout) and metadata == {"owner": "ops"}
    features, metadata = migrated({"command": "rgmp fit a.csv"}, type="id")
    assert features.file == FileLayout() and metadata == {"command": "rgmp fit a.csv"}


def test_a_stored_model_of_the_command_is_saved_again_whole(tmp_path):
    clf = load(RELEASE / "command" / "table.safetensors")
    assert clf.features_.file.labels and clf.metadata_ == {}
    clf.save(tmp_path / "m")
    assert load(tmp_path / "m").features_.state() == clf.features_.state()


def test_dates_keep_their_order_and_century():
    date = {"day_first": False, "has_time": False, "lenient": False, "centres": [], "spreads": []}
    table = migrated({}, type="date", **date)[0].table
    written, meant = ["01.02.2024", "03/15/55"], ["2024-01-02", "2055-03-15"]
    assert_array_equal(*(table.transform(pd.DataFrame({"x": x})) for x in (written, meant)))


def test_texts_keep_their_tokeniser(monkeypatch):
    monkeypatch.setattr(_text, "tokenize", list)  # a later default
    text = {"terms": "a don t 天 天气 气", "frequencies": [1] * 6, "rows": 2}
    table = migrated({}, type="text", **text)[0].table
    assert table.transform(pd.DataFrame({"x": ["A DON'T", "天气"]})).astype(bool).tolist() == [
        [True] * 3 + [False] * 3,
        [False] * 3 + [True] * 3,
    ]
