"""Loaders, the user's own losses and stopping rules, graphs of nodes, and compiling."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, IterableDataset, TensorDataset
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader as GraphLoader
from torch_geometric.nn import GraphSAGE, global_mean_pool

from tests.support import toy, toy_graph
from torch_rgmp import RGMP, LaMP, LaMPClassifier, RGMPClassifier, load, metrics
from torch_rgmp.metrics.sweep import Sweep
from torch_rgmp.nn import GraphHead, LabelTransformer
from torch_rgmp.training import TrainConfig, predict_proba, train
from torch_rgmp.training.data import Labelled
from torch_rgmp.training.loop import Trainer

X, Y = toy()
ROWS = TensorDataset(torch.tensor(X), torch.tensor(Y))
QUIET = {"verbose": False, "device": "cpu"}


class Named(nn.Linear):
    def forward(self, features):
        return super().forward(features)


def trained(*data, sample_weight=None, **settings):
    torch.manual_seed(0)
    model = Named(6, 5)
    config = TrainConfig(
        **{"max_epochs": 3, "batch_size": 200, "learning_rate": 0.05, **QUIET, **settings}
    )
    history = train(model, *data, config=config, sample_weight=sample_weight)
    return model.weight, history


class Stream(IterableDataset):
    def __iter__(self):
        return iter(ROWS)


@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        Stream(),
        [{"features": x, "labels": y} for x, y in ROWS],
        [({"features": x}, y) for x, y in ROWS],
    ],
    ids=["tuples", "stream", "mappings", "mapping and y"],
)
def test_a_loader_trains_as_its_arrays_do(rows):
    loader, (want, expected) = DataLoader(rows, 200), trained(X, Y, X, Y)
    for given in [(loader, None, loader), (loader, loader), (loader, None, X, Y), (X, Y, loader)]:
        got, history = trained(*given)
        torch.testing.assert_close(got, want)
        assert history[-1] | {"seconds": 0} == pytest.approx(expected[-1] | {"seconds": 0})


def test_a_shuffling_loader_resumes_to_the_same_model(tmp_path, monkeypatch):
    loader, epoch = DataLoader(ROWS, 32, shuffle=True), Trainer.epoch
    whole, _ = trained(loader)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "epoch", lambda self, bar: 1 / 0 if self.history else epoch(self))
        trained(loader, checkpoint=tmp_path / "run.pt")
    assert trained(loader, checkpoint=tmp_path / "run.pt")[0].equal(whole)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((DataLoader(ROWS), Y), "takes no y"),
        ((X,), "y is missing"),
        ((DataLoader(X),), "a loader must give"),
        ((DataLoader([]),), "gave no batch"),
        ((DataLoader(TensorDataset(torch.ones(2, 6), torch.full((2, 5), -1))),), "must hold 0, 1"),
    ],
)
def test_bad_loaders_are_refused(data, message):
    with pytest.raises(ValueError, match=message):
        trained(*data)


def test_a_loader_of_graphs():
    class Pooled(nn.Linear):
        def forward(self, data):
            return super().forward(global_mean_pool(data.x, data.batch))

    loader = GraphLoader([Data(x=x.repeat(3, 1), y=y[None]) for x, y in ROWS], 50, shuffle=True)
    config = TrainConfig(max_epochs=4, learning_rate=0.01, **QUIET)
    history = train(RGMP(Pooled(6, 8), toy_graph(), 16), loader, X_val=loader, config=config)
    assert history[-1]["val_loss"] < 0.9 * history[0]["val_loss"]


def test_own_losses():
    def by_row(logits, y):
        cells = functional.binary_cross_entropy_with_logits(
            logits, y.nan_to_num(), reduction="none"
        )
        return (cells * ~y.isnan()).sum(1)

    gaps = np.where(X[:, :5] > 1, np.nan, Y)
    want, expected = trained(X, gaps)
    for loss in (nn.BCEWithLogitsLoss(reduction="none"), by_row, lambda *a: by_row(*a).mean()):
        got, history = trained(X, gaps, loss=loss)
        torch.testing.assert_close(got, want)
        assert history[-1]["train_loss"] == pytest.approx(expected[-1]["train_loss"])
    assert not trained(X, Y, loss=nn.MSELoss())[0].allclose(want, atol=1e-3)
    with pytest.raises(FloatingPointError, match="missing labels if the loss is your own"):
        trained(X, gaps, loss=nn.BCEWithLogitsLoss())
    for option in ({"pos_weight": 2}, {"sample_weight": np.arange(200)}):
        with pytest.raises(ValueError, match='reduction="none"'):
            trained(X, Y, loss=nn.BCEWithLogitsLoss(), **option)


def test_validation_matches_the_metrics():
    y, weight = np.where(X[:, :5] > 1, np.nan, Y), np.arange(200) % 3
    data, model = Labelled.pair(X, y, None, None, weight)[0], nn.Linear(6, 5)
    scores = Trainer(model, data, data, TrainConfig(**QUIET))._validate()
    sweep = Sweep(5)
    sweep.update(y, predict_proba(model, X), weight)
    for name, curve in sweep.curves().items():
        assert scores[name] == pytest.approx(curve.max())


@pytest.mark.parametrize(
    ("monitor", "name", "measure"),
    [
        ("roc_auc", "val_roc_auc", metrics.roc_auc),
        ("ndcg_at_2", "val_ndcg_at_2", lambda y, p: metrics.ndcg_at_k(y, p, 2)),
        (lambda y, p: -p.mean(), "val_score", lambda y, p: -p.mean()),
    ],
)
def test_early_stopping_keeps_the_epoch_that_its_monitor_likes(monitor, name, measure, tmp_path):
    X_val, y_val = toy(60, 1)
    fitted = RGMPClassifier.paper(
        monitor=monitor, channels=16, max_epochs=8, learning_rate=0.03, random_state=0, **QUIET
    )
    fitted.fit(X, Y, X_val=X_val, y_val=y_val).save(tmp_path / "model")
    best = max(record[name] for record in fitted.history_)
    assert measure(y_val, load(tmp_path / "model").predict_proba(X_val)) == pytest.approx(
        best, abs=1e-5
    )
    if isinstance(monitor, str):
        assert metrics.make_scorer(monitor)(fitted, X_val, y_val) == pytest.approx(best, abs=1e-5)


def test_a_monitor_is_checked():
    with pytest.raises(ValueError, match=r"monitor must be one of .*'roc_auc'"):
        TrainConfig(monitor="auc")
    with pytest.raises(ValueError, match="roc_auc is NaN"):
        trained(X, Y, X[:1], Y[:1], monitor="roc_auc")
    with pytest.warns(UserWarning, match="monitor has no effect"):
        RGMPClassifier(monitor="roc_auc", max_epochs=1, **QUIET).fit(X[:30], Y[:30])


class OnData(GraphSAGE):
    def forward(self, data):
        return super().forward(data.x, data.edge_index)


@pytest.mark.parametrize("kind", [GraphSAGE, OnData])
def test_node_classification(kind, tmp_path):
    # A node's labels follow from its one neighbour's features, and half of the nodes have none.
    other = torch.randperm(200)
    data = Data(x=torch.tensor(X), edge_index=torch.stack([other, torch.arange(200)]))
    truth = Y[other]
    y = np.where(np.arange(200)[:, None] < 120, truth, np.nan)
    encoder = kind(6, 16, 1)
    options = {"channels": 16, "learning_rate": 0.01, "max_epochs": 25, "monitor": "loss"}
    fitted = RGMPClassifier(encoder=encoder, random_state=0, **options, **QUIET).fit(data, y)
    proba = fitted.predict_proba(data)
    assert metrics.roc_auc(truth[120:], proba[120:]) > 0.8
    assert (fitted.predict(data, known=y)[:120] == truth[:120]).all()
    explained = fitted.explain(data, node=150).all_labels["probability"]
    np.testing.assert_allclose(explained, proba[150], atol=1e-5)
    fitted.save(tmp_path / "model")
    np.testing.assert_allclose(
        load(tmp_path / "model", encoder=encoder).predict_proba(data), proba, atol=1e-6
    )
    with pytest.raises(ValueError, match="name the `node`"):
        fitted.explain(data)
    with pytest.raises(ValueError, match="as `encoder`"):
        RGMPClassifier().fit(data, y)


def test_a_bare_gnn_trains_on_a_graphs_nodes():
    data = Data(x=torch.tensor(X), edge_index=torch.randint(200, (2, 300)))
    config = TrainConfig(max_epochs=15, learning_rate=0.05, **QUIET)
    history = train(GraphSAGE(6, 5, 1), data, Y, data, Y, config=config)
    assert history[-1]["val_loss"] < 0.8 * history[0]["val_loss"]


class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)


def test_every_fit_in_a_process_is_compiled_and_ours_compile_whole(monkeypatch):
    graphs, compile_ = [], torch.compile

    def counted(function, **options):
        return compile_(function, backend=lambda graph, _: graphs.append(1) or graph, **options)

    def run(model, X, **settings):
        data, before = Labelled.pair(X, Y, None, None, None)[0], len(graphs)
        trainer = Trainer(
            model, data, None, TrainConfig(compile=True, max_epochs=1, **QUIET, **settings)
        )
        trainer.run()
        return trainer.step.loss.whole, len(graphs) - before

    monkeypatch.setattr(torch, "compile", counted)
    for width in range(1, 12):
        assert run(nn.Linear(width, 5), np.ones((200, width)), batch_size=64) == (True, 1)
    paper = RGMP(LabelTransformer(6, 5, 16, num_layers=1), toy_graph(), 16, num_layers=1)
    words = LaMP(6, 5, "el", 16, num_steps=1, encoder_layers=0, words=True, word_dropout=0.1)
    assert run(paper, X, reveal=0.5, precision="bfloat16") == (True, 1)
    assert run(words, X) == (True, 1)
    assert run(GraphHead(6, toy_graph(), 16, 1), np.stack([X] * 5, 1), reveal=0.5) == (True, 1)
    assert not run(Branching(6, 5), X)[0]


def test_lamps_defaults_follow_its_width_and_yield_to_the_users():
    words = (np.random.default_rng(0).random((40, 120)) < 0.05).astype(float)

    def fitted(**options):
        return LaMPClassifier(channels=16, max_epochs=1, random_state=0, **QUIET, **options).fit(
            words, Y[:40]
        )

    narrow, own = fitted(), fitted(encoder_layers=1, word_dropout=0)
    assert (len(narrow.model_.network.encoder), narrow.model_.network.word_dropout) == (0, 0.3)
    assert (len(own.model_.network.encoder), own.model_.network.word_dropout) == (1, 0)
    assert (narrow.predict_proba(words) == fitted(learning_rate=2e-3).predict_proba(words)).all()
