import numpy as np
import pytest
import sklearn
import torch
from scipy.sparse import csr_matrix
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.support import toy
from torch_rgmp import LaMPClassifier, RGMPClassifier, metrics

X, Y = toy(120)
TINY = {"verbose": False, "channels": 16, "max_epochs": 1, "device": "cpu"}
CODED_1_AND_2 = [
    "check_estimators_dtypes",
    "check_sample_weights_pandas_series",
    "check_sample_weights_not_an_array",
    "check_sample_weights_shape",
    "check_sample_weights_not_overwritten",
    "check_classifier_data_not_an_array",
    "check_fit2d_1feature",
]
SINGLE_OUTPUT = [
    "check_estimator_sparse_array",
    "check_estimator_sparse_matrix",
    "check_classifiers_one_label",
    "check_classifiers_train",
]
REPEATED = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
LAST_BIT = [f"check_methods_{kind}_invariance" for kind in ("sample_order", "subset")]
EXPECTED_FAILURES = {
    **dict.fromkeys(LAST_BIT, "its 1e-7 is below float32's rounding, which varies with the batch"),
    **dict.fromkeys(CODED_1_AND_2, "its classes are 1 and 2, and we refuse 2; run recoded below"),
    **dict.fromkeys(
        SINGLE_OUTPUT, "it wants predict [n] and predict_proba [n, 2]; ours are [n, L]"
    ),
    **dict.fromkeys(REPEATED, "repeating rows changes the batches and the held-out rows"),
    "check_classifier_multioutput": "it wants a threshold of 0.5; ours is chosen on held-out rows",
    "check_classifiers_classes": "its y is one class name per row, not a set of labels",
}


@parametrize_with_checks(
    [RGMPClassifier(**TINY), LaMPClassifier(**TINY, encoder_layers=0, num_steps=1)],
    expected_failed_checks=lambda estimator: EXPECTED_FAILURES,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_row_does_not_depend_on_its_batch(make):
    classifier, rows = make().fit(X, Y), np.random.default_rng(0).permutation(len(X))[:37]
    proba = torch.tensor(classifier.predict_proba(X))
    for some in (rows, rows[:1]):
        torch.testing.assert_close(torch.tensor(classifier.predict_proba(X[some])), proba[some])


class Recoded(RGMPClassifier):
    def fit(self, X, y, sample_weight=None):
        return super().fit(X, np.asarray(y) == np.asarray(y).max(), sample_weight)


@pytest.mark.parametrize("check", CODED_1_AND_2)
def test_estimator_checks_with_classes_recoded(check):
    getattr(estimator_checks, check)("Recoded", Recoded(**TINY))


def test_grid_search_over_a_pipeline_in_two_processes(quick):
    grid = {"rgmpclassifier__top_k": [1, 2]}
    pipeline = make_pipeline(StandardScaler(), quick())
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(X, Y)
    assert search.best_score_ > 0.6
    assert search.predict(X).shape == Y.shape


def test_stock_scorers_and_cross_val_predict(quick):
    names = ["f1_micro", "roc_auc", "average_precision"]
    scores = cross_validate(quick(), X, Y.astype(int), cv=2, scoring=names, error_score="raise")
    assert min(scores[f"test_{name}"].min() for name in names) > 0.6
    assert cross_val_predict(quick(), X, Y, cv=2, method="predict_proba").shape == Y.shape


def test_our_scorers_take_every_form_of_y(quick):
    missing = np.where(np.random.default_rng(0).random(Y.shape) < 0.2, np.nan, Y)
    tags = [[f"tag {i}" for i in np.flatnonzero(row)] for row in Y]
    tags[0].append("seen once")
    scoring = {name: metrics.make_scorer(name) for name in ("micro_f1", "precision_at_1")}
    for y in (missing, tags):
        folds = KFold(2)
        scores = cross_validate(quick(), X, y, cv=folds, scoring=scoring, error_score="raise")
        assert min(scores[f"test_{name}"].min() for name in scoring) > 0.6
    fitted = quick().fit(X, Y)
    assert scoring["micro_f1"](fitted, X, csr_matrix(Y)) == scoring["micro_f1"](fitted, X, Y)
    with pytest.raises(ValueError, match=r"value 2|contains NaN"):
        cross_val_predict(quick(), X, missing, cv=2, method="predict_proba")


def test_a_pipeline_transforms_x_val_when_asked(quick):
    raw = 100 * X + 7
    scaled = StandardScaler().fit(raw[:80]).transform(raw)
    expected = quick().fit(scaled[:80], Y[:80], X_val=scaled[80:], y_val=Y[80:])
    with sklearn.config_context(enable_metadata_routing=True):
        classifier = quick().set_fit_request(X_val=True, y_val=True)
        pipeline = make_pipeline(StandardScaler(), classifier, transform_input=["X_val"])
        pipeline.fit(raw[:80], Y[:80], X_val=raw[80:], y_val=Y[80:])
    assert classifier.history_[-1]["val_loss"] == expected.history_[-1]["val_loss"]
