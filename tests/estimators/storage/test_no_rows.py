"""What only one row has, or one row and its copies, must not be found in a model file."""

import json
import stat
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

from tests.support import make_encoder
from torch_rgmp import LaMPClassifier, RGMPClassifier, RGMPRefiner, load
from torch_rgmp.cli import main
from torch_rgmp.estimators.experts import _forest
from torch_rgmp.estimators.storage import model_file
from torch_rgmp.features import hashed

ROWS = 120
PLANTED = [7, 40, 41, 90]  # one row and its three copies
NAMES = ["wheat", "oil", "coffee"]
WORDS = ["zorblatt", "quixwump", "vexnyrph"]
ADDRESS = "Ysolde.Krzanich@example.org"
ODD = np.array([731.25, -512.5, 948.75, 623.5, -877.25, 419.75], np.float32)
SECRET_COLUMN = 117
QUICK = {"max_epochs": 1, "device": "cpu", "verbose": False, "random_state": 0}

Y = (np.random.default_rng(0).random((ROWS, 3)) < 0.4).astype(np.float32)
Y[PLANTED] = [1, 0, 1]


@pytest.fixture(autouse=True)
def few_trees(monkeypatch):
    monkeypatch.setattr(_forest, "_MIN_TREES", 20)
    monkeypatch.setattr(_forest, "_MAX_TREES", 20)


def texts(words=WORDS):
    rng = np.random.default_rng(1)
    filler = [f"{start}{end}" for start in "bcdfghjklmnprst" for end in ("aa", "ee", "oo", "ai")]
    rows = [" ".join([*np.compress(tags, NAMES), *rng.choice(filler, 6)]) for tags in Y]
    for row in PLANTED:
        rows[row] = f"wheat coffee baa doo {' '.join(words)}"
    return rows


def measurements(width=6):
    X = np.random.default_rng(2).normal(size=(ROWS, width)).astype(np.float32)
    X[:, :3] += Y
    X[PLANTED] = np.resize(ODD, width)
    return X


def categories(address=ADDRESS):
    contacts = np.random.default_rng(3).choice(["sales@example.org", "help@example.org"], ROWS)
    frame = pd.DataFrame({"contact": contacts, "copied to": contacts})
    frame.loc[PLANTED[0], "contact"] = address
    frame.loc[PLANTED[0], "copied to"] = f"help@example.org, {address}"
    return frame


def beside_categories(numbers, prefix):
    frame = pd.DataFrame(numbers).add_prefix(prefix).join(categories())
    for row in PLANTED[1:]:
        frame.loc[row] = frame.loc[PLANTED[0]]
    return frame


def table():
    return beside_categories(measurements(), "test ").assign(note=texts())


def counts(secret=SECRET_COLUMN, width=120, values=1.0):
    X = sparse.lil_array((ROWS, width), dtype=np.float32)
    rng = np.random.default_rng(4)
    X[:, :100] = (rng.random((ROWS, 100)) < 0.1) * values
    X[:, :3] = Y
    for row in PLANTED:
        X[[row]] = X[[PLANTED[0]]]
        X[row, secret] = 1
    return sparse.csr_array(X)


def weights():
    X = counts(values=2.5).tolil()
    X[PLANTED, :6] = np.abs(ODD)
    return sparse.csr_array(X)


TYPES = {"column_types": {"contact": "category", "copied to": "set"}}
CASES = {
    "text": lambda **p: (RGMPClassifier(**p), texts()),
    "measurements": lambda **p: (RGMPClassifier(**p), measurements()),
    "categories": lambda **p: (RGMPClassifier(**TYPES, **p), categories()),
    "table": lambda **p: (RGMPClassifier(**TYPES, **p), table()),
    "embeddings": lambda **p: (
        RGMPClassifier(**TYPES, **p),
        beside_categories(measurements(32), "emb_"),
    ),
    "counts": lambda **p: (RGMPClassifier(**p), counts()),
    "hashed counts": lambda **p: (RGMPClassifier(**p), counts(width=40_000)),
    "weights": lambda **p: (RGMPClassifier(**p), weights()),
    "paper": lambda **p: (RGMPClassifier.paper(channels=8, **TYPES, **p), table()),
    "lamp": lambda **p: (LaMPClassifier(channels=8, **TYPES, **p), table()),
}


def holds(tensor, values):
    """Whether the tensor has these values side by side, to half precision."""
    flat = tensor.flatten().float()
    if len(flat) < len(values):
        return False
    windows = flat.unfold(0, len(values), 1)
    return bool(torch.isclose(windows, torch.as_tensor(values), rtol=2e-3, atol=0).all(1).any())


def scaled_rows(classifier, X, row):
    """The values of a row that each view's experts are given."""
    features = classifier.features_
    with warnings.catch_warnings(action="ignore"):  # of the level that the model does not know
        parts = features.split(features.transform(X, "the test"))
    experts = getattr(classifier.model_, "experts", classifier.model_)
    scalers = [part.scaler for part in (experts, *getattr(experts, "views", {}).values())]
    for scaler, part in zip(scalers, parts, strict=True):
        scaled = scaler.scaled_rows(part, np.array([row]))
        yield scaled.data if sparse.issparse(scaled) else scaled[0]


def leaks(path, X):
    """The kinds of secret that can be found in a model file."""
    contents, tensors = model_file.read(path)
    header = json.dumps(contents)
    found = set()
    for secret in (*WORDS, "<zor", ADDRESS, ADDRESS.lower(), "krzanich"):
        if secret.lower().encode() in path.read_bytes().lower():
            found.add("text")
        if str(hashed(secret)) in header:
            found.add("hash")
    for values in scaled_rows(load(path), X, PLANTED[0]):
        is_telling = len(np.unique(values)) >= 3
        if is_telling and any(holds(tensor, values) for tensor in tensors.values()):
            found.add("row")

    # A value can also be worked out from a column's mean or scale.
    for name, tensor in tensors.items():
        if name.endswith("scaler.shift") and tensor.abs().max() > 5:
            found.add("mean")
        if name.endswith("scaler.scale") and holds(tensor, 1 / np.abs(ODD[:1])):
            found.add("largest value")
    columns = (contents["features"]["table"] or {}).get("columns", [])
    if any(abs(column.get("centre", 0)) > 5 for column in columns):
        found.add("mean")
    if SECRET_COLUMN in (contents["features"]["kept"] or []):
        found.add("column")
    return found


@pytest.mark.parametrize(
    ("case", "with_rows"),
    [
        ("text", {"hash", "row"}),
        ("measurements", {"row", "mean"}),
        ("categories", {"hash"}),
        ("table", {"hash", "row", "mean"}),
        ("embeddings", {"hash", "row", "mean"}),
        ("counts", {"row"}),
        ("hashed counts", {"row", "column"}),
        ("weights", {"largest value"}),
        ("paper", {"hash", "mean"}),
        ("lamp", {"hash", "mean"}),
    ],
)
def test_planted_secrets_are_in_the_file_only_with_store_rows(case, with_rows, tmp_path):
    for options, expected in [({}, set()), ({"store_rows": True}, with_rows)]:
        classifier, X = CASES[case](**QUICK, **options)
        classifier.fit(X, Y, label_names=NAMES).save(tmp_path / "model")
        found = leaks(tmp_path / "model", X)
        assert found >= expected and bool(found) == bool(expected)


@pytest.mark.parametrize("case", ["text", "measurements", "table", "hashed counts"])
@pytest.mark.parametrize("repeats", [10, 100])
def test_a_row_that_is_much_of_the_data_is_not_in_the_file_either(case, repeats, tmp_path):
    classifier, X = CASES[case](**QUICK)
    rows = np.r_[:ROWS, [PLANTED[0]] * repeats]
    if isinstance(X, list):
        X = np.array(X)
    repeated = X.iloc[rows] if isinstance(X, pd.DataFrame) else X[rows]
    classifier.fit(repeated, Y[rows], label_names=NAMES).save(tmp_path / "model")
    assert leaks(tmp_path / "model", X) == set()


def test_an_encoders_embedding_of_a_row_is_in_the_file_only_with_store_rows(tmp_path):
    encoder = make_encoder(tmp_path / "encoder", 0, NAMES)
    for store_rows in (False, True):
        classifier = RGMPClassifier(text_encoder=encoder, store_rows=store_rows, **QUICK)
        classifier.fit(texts(), Y, label_names=NAMES).save(tmp_path / "model")
        *_, embedding = scaled_rows(classifier, texts(), PLANTED[0])
        tensors = model_file.read(tmp_path / "model")[1].values()
        assert any(holds(tensor, embedding) for tensor in tensors) == store_rows
        assert bool(leaks(tmp_path / "model", texts())) == store_rows


def stored(classifier, X, y, path):
    """All that a model file holds, less the seconds that training took."""
    classifier.fit(X, y, label_names=[*NAMES, "rare"][: y.shape[1]]).save(path)
    contents, tensors = model_file.read(path)
    del contents["history"]
    return contents, {name: tensor.tolist() for name, tensor in tensors.items()}


@pytest.mark.parametrize(
    ("make", "first", "second"),
    [
        (RGMPClassifier, texts(), texts(["yttrgulp", "xuvwyzzy", "uqwyxyz"])),
        (lambda **p: RGMPClassifier(**TYPES, **p), categories(), categories("a@example.com")),
        (RGMPClassifier, counts(), counts(secret=105)),
        (lambda **p: RGMPClassifier.paper(channels=8, **p), counts(), counts(secret=105)),
        (lambda **p: LaMPClassifier(channels=8, **p), counts(), counts(secret=105)),
    ],
    ids=["text", "categories", "counts", "paper", "lamp"],
)
def test_the_file_is_the_same_whatever_the_rare_term(make, first, second, tmp_path):
    path = tmp_path / "model"
    assert stored(make(**QUICK), first, Y, path) == stored(make(**QUICK), second, Y, path)
    make_with_rows = make(store_rows=True, **QUICK)
    assert stored(make_with_rows, first, Y, path) != stored(make_with_rows, second, Y, path)


@pytest.mark.parametrize("usual", [0, 1])
@pytest.mark.parametrize("X", [texts(), measurements()], ids=["text", "measurements"])
def test_experts_and_graph_are_the_same_whichever_row_has_a_rare_label(X, usual, tmp_path):
    found = []
    for rows in (PLANTED, [3, 5]):
        y = np.column_stack([Y, np.full(ROWS, usual)])
        y[rows, -1] = 1 - usual
        _, tensors = stored(RGMPClassifier(**QUICK), X, y, tmp_path / "model")
        found.append({name: value for name, value in tensors.items() if ".head." not in name})
    assert found[0] == found[1]


@pytest.mark.parametrize("X", [table(), counts()], ids=["table", "counts"])
@pytest.mark.parametrize("last_weight", [1, 0], ids=["a copy", "a row of weight 0"])
def test_no_count_or_mean_includes_a_row_that_does_not_count(X, last_weight, tmp_path):
    """Beside a count or a mean that lacks the row, one that has it would give it away."""
    is_table = isinstance(X, pd.DataFrame)
    encodings = []
    scaled = []
    for rows in (np.arange(ROWS), np.r_[:ROWS, 11]):
        weight = np.where(np.arange(len(rows)) < ROWS, 1, last_weight)
        classifier = RGMPClassifier(**(TYPES if is_table else {}), **QUICK)
        classifier.fit(X.iloc[rows] if is_table else X[rows], Y[rows], weight)
        features = classifier.features_.state()
        encodings.append((is_table and features["table"]["columns"], features["views"]))
        scaled.append(np.concatenate(list(scaled_rows(classifier, X, 11))))
    assert encodings[0] == encodings[1]
    np.testing.assert_allclose(scaled[0], scaled[1], atol=1e-5)


def test_a_refiners_graph_does_not_list_the_tags_beside_a_rare_one():
    y = np.column_stack([Y, np.arange(ROWS) == 7])
    scores = y + np.random.default_rng(0).normal(size=y.shape)
    for store_rows in (False, True):
        graph = RGMPRefiner(store_rows=store_rows, **QUICK).fit(scores, y).graph_
        assert (3 in graph.edge_index) == store_rows


def test_a_row_that_is_not_trained_on_does_not_count_towards_the_three(tmp_path):
    rows = texts()
    rows[0] += " zorblatt"
    rows[1] += " zorblatt"
    for weight, expected in [(1.0, True), (0.0, False)]:
        sample_weight = np.r_[weight, np.ones(ROWS - 1)]
        classifier = RGMPClassifier(**QUICK).fit(rows, Y, sample_weight)
        assert (str(hashed("zorblatt")) in json.dumps(classifier.features_.state())) == expected


def test_every_leaf_stands_for_three_rows_that_are_not_copies():
    X = np.random.default_rng(0).normal(size=(ROWS, 12)).astype(np.float32)
    X[60:] = X[:60]
    experts = RGMPClassifier(**QUICK).fit(X, np.tile(Y[:60], (2, 1))).model_.experts
    forest = experts.forest
    x = experts.scaler(torch.from_numpy(np.unique(X, axis=0)))
    node = forest.roots.expand(len(x), -1)
    for _ in range(forest.depth):
        right = x.gather(1, forest.feature[node].long()) > forest.threshold[node]
        node = forest.branches[2 * node + right]
    rows_in_leaf = forest.leaf[node].flatten().bincount(minlength=len(forest.shares))
    assert rows_in_leaf.min() == 3
    assert experts.centroids.options["rows"] == len(x) // 3


def test_data_with_nothing_in_three_rows_gives_the_labels_rates_and_a_warning():
    with pytest.warns(UserWarning, match="no word or level is in three"):
        classifier = RGMPClassifier(**QUICK).fit(["lost card", "late parcel"], [[1, 0], [0, 1]])
    proba = classifier.predict_proba(["lost card", "late parcel"])
    np.testing.assert_allclose(proba[0], proba[1], atol=1e-6)


def test_the_command_stores_rows_only_when_asked_and_then_says_so(tmp_path, capsys):
    frame = pd.DataFrame(Y.astype(int), columns=NAMES).assign(text=texts())
    frame.to_csv(tmp_path / "rows.csv", index=False)
    model = tmp_path / "model.safetensors"
    fit = ["fit", str(tmp_path / "rows.csv"), "--labels", "wheat:coffee", "--max-epochs", "1"]
    for flags, expected in [([], False), (["--no-rows"], False), (["--store-rows"], True)]:
        assert not main([*fit, *flags, "--device", "cpu", "-o", str(model)])
        assert ("with --store-rows, the model file holds" in capsys.readouterr().err) == expected
        assert bool(leaks(model, texts())) == expected


def test_a_checkpoint_folder_is_private_and_lends_no_stored_rows(tmp_path):
    folder = tmp_path / "checkpoints"
    X = measurements()
    RGMPClassifier(checkpoint=folder, store_rows=True, **QUICK).fit(X, Y)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(file.stat().st_mode) for file in folder.iterdir()} == {0o600}
    with pytest.warns(UserWarning, match="is redone"):
        RGMPClassifier(checkpoint=folder, **QUICK).fit(X, Y).save(tmp_path / "model")
    assert leaks(tmp_path / "model", X) == set()
