import io
import json

import numpy as np
import pandas as pd

from tests.cli.conftest import TAGS, news
from torch_rgmp import load


def scores(rows, seed):
    """Two models' noisy scores, among the file's other columns."""
    table, rng = news(rows, seed), np.random.default_rng(seed)
    y = table["topics"].str.get_dummies(";")[TAGS]
    margins = 2 * y - 1 + rng.normal(size=y.shape)
    proba = 1 / (1 + np.exp(1 - 2 * y + rng.normal(size=y.shape)))
    return table.join(margins.add_prefix("svm ")).join(proba.add_suffix("_p"))


def test_a_table_of_scores_makes_a_model_for_the_other_commands(rgmp):
    scores(200, 1).to_csv("held.csv", index=False)
    new = scores(60, 2).iloc[:, ::-1]
    new.to_csv("new.csv", index=False, sep=";", decimal=",")
    done = rgmp("refine", "held.csv", "--labels", "topics", "--validation", "new.csv", "-o", "m")
    assert done.status == 0, done
    assert "on held-out rows" in done.err
    assert json.loads(rgmp("evaluate", "m", "new.csv", "--json").out)["micro_f1"] > 0.75
    proba = pd.read_csv(io.StringIO(rgmp("predict", "m", "new.csv", "--probabilities").out))
    np.testing.assert_allclose(proba.iloc[:, 1:], load("m").predict_proba(new), atol=1e-5)
    assert "without the graph" in rgmp("explain", "m", "new.csv").out
    new.drop(columns="oil_p").to_csv("less.csv", index=False)
    assert "lacks the columns 'oil_p'" in rgmp("predict", "m", "less.csv").error


def test_a_file_with_no_scores_says_how_to_name_them(rgmp, folder):
    refused = rgmp("refine", folder / "small.csv", "--labels", "topics", "-o", "m")
    assert "name each model's columns after the labels" in refused.error


def test_nearly_perfect_scores_need_a_confirmation(rgmp):
    table = news(60, 1)
    table.join(table["topics"].str.get_dummies(";").add_prefix("p_")).to_csv("a.csv", index=False)
    args = ["refine", "a.csv", "--labels", "topics", "--max-epochs", 1, "-o", "m"]
    assert "as --validation, or set --trust-scores" in rgmp(*args).error
    assert rgmp(*args, "--trust-scores").status == 0
