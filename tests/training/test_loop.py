import numpy as np
import pytest
import torch
from scipy import sparse
from torch import nn

from tests.support import DEVICES, toy, toy_graph
from torch_rgmp import RGMP, LaMP
from torch_rgmp.nn import LabelTransformer
from torch_rgmp.training import TrainConfig, predict_proba, train
from torch_rgmp.training.reveal import reveal
from torch_rgmp.training.stopping import EarlyStopping
from torch_rgmp.training.takers import taker

X, Y = toy()


def config(**settings):
    return TrainConfig(**{"verbose": False, "max_epochs": 2, "device": "cpu", **settings})


def trained(X=X, y=Y, sample_weight=None, **settings):
    torch.manual_seed(0)
    model = nn.Linear(6, 5)
    train(model, X, y, config=config(**settings), sample_weight=sample_weight)
    return model


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("options", [{}, {"precision": "bfloat16"}, {"compile": True}])
def test_the_papers_model_learns(device, options):
    model = RGMP(LabelTransformer(6, 5, 16, num_layers=1), toy_graph(), 16, num_layers=1)
    settings = config(max_epochs=12, batch_size=40, learning_rate=1e-2, device=device, **options)
    if device == "cpu" and "compile" in options:  # generating C++ for the whole model is slow
        model = nn.Linear(6, 5)
    history = train(model, sparse.csr_array(X), Y, *toy(80, 1), config=settings)
    assert history[-1]["val_loss"] < 0.9 * history[0]["val_loss"]


def test_early_stopping_restores_the_best_epoch(capsys):
    model = nn.Linear(6, 5)
    settings = config(max_epochs=50, learning_rate=0.05, patience=3, monitor="loss", verbose=True)
    history = train(model, X, Y, X, 1 - Y, config=settings)  # validation can only get worse
    assert len(history) == 4
    logits = model(torch.tensor(X))
    loss = nn.functional.binary_cross_entropy_with_logits(logits, torch.tensor(1 - Y)).item()
    assert 5 * loss == pytest.approx(history[0]["val_loss"], rel=1e-5)
    printed = capsys.readouterr()
    assert "val_loss" in printed.err
    assert printed.out == ""


def test_a_gain_in_any_metric_resets_the_patience():
    stopping = EarlyStopping("example_f1", 2)
    for macro, exhausted in [
        (0.3, False),
        (0.3, False),
        (0.4, False),
        (0.40001, False),
        (0.4, True),
    ]:
        stopping.update({"loss": 1, "example_f1": 0.5, "macro_f1": macro}, nn.Identity())
        assert stopping.exhausted == exhausted


def test_schedules():
    assert [TrainConfig().rate(e, 0) for e in (0, 5, 10)] == pytest.approx([5e-4, 2.5e-4, 5e-4])
    cycle = TrainConfig(schedule="one_cycle", max_epochs=10, learning_rate=1)
    assert [cycle.rate(1, 0), cycle.rate(10, 0), cycle.rate(1, 1)] == pytest.approx([1, 0, 0])


def test_nan_loss_stops_with_a_message():
    with pytest.raises(FloatingPointError, match="loss turned NaN in epoch 1"):
        trained(X * np.nan)


def test_missing_labels_and_zero_weights_teach_nothing():
    y = Y.copy()
    y[:, 2] = np.nan
    torch.manual_seed(0)
    start = nn.Linear(6, 5).weight[2]
    assert trained(y=y, weight_decay=0).weight[2].equal(start)
    weight = np.arange(200) < 100
    assert trained(sample_weight=weight).weight.equal(trained(X[:100], Y[:100]).weight)


def test_weights_move_the_probabilities():
    def rate(**options):
        return predict_proba(trained(max_epochs=20, learning_rate=0.1, **options), X)[:, 0].mean()

    assert rate(pos_weight=[5, 1, 1, 1, 1]) > rate() + 0.1
    assert rate(sample_weight=1 + 4 * Y[:, 0]) > rate() + 0.1


def test_max_time_stops_after_the_first_step():
    assert len(train(nn.Linear(6, 5), X, Y, config=config(max_epochs=99, max_time=1e-9))) == 1


def test_lamps_loss_is_the_mean_over_its_steps():
    model = LaMP(6, 5, "fc", 16, dropout=0)
    steps = model.step_logits(torch.tensor(X))
    expected = nn.functional.binary_cross_entropy_with_logits(
        steps, torch.tensor(Y).expand_as(steps)
    )
    history = train(model, X, Y, config=config(max_epochs=1, batch_size=200))
    assert history[0]["train_loss"] == pytest.approx(5 * expected.item(), rel=1e-5)


def test_tuples_and_mappings_become_arguments():
    class Two(nn.Linear):
        def forward(self, left, right):
            return super().forward(torch.cat([left, right], dim=1))

    for parts in [(X[:, :2], torch.tensor(X[:, 2:])), {"right": X[:, 2:], "left": X[:, :2]}]:
        torch.manual_seed(0)
        model = Two(6, 5)
        train(model, parts, Y, config=config())
        assert model.weight.equal(trained().weight)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("keep_sparse", [False, True])
def test_sparse_batches(device, keep_sparse):
    dense, rows = X * (X > 1), np.array([5, 0, 199, 5, 17])
    batch = taker(sparse.coo_matrix(dense), torch.device(device), keep_sparse)(rows)
    assert batch.is_sparse_csr == (keep_sparse and device == "cpu")
    assert (batch.to_dense().cpu().numpy() == dense[rows]).all()


def test_reveal_shows_only_the_truth():
    y = torch.tensor(toy(2000)[1])
    y[:, 4] = torch.nan
    known = reveal(y, 0.5)
    shown = ~known.isnan()
    assert known[shown].equal(y[shown])
    assert set(known[shown].tolist()) == {0, 1}
    assert 0.35 < shown.any(1).float().mean() < 0.52


def test_checkpoint_refuses_other_data_and_other_files(tmp_path):
    path = tmp_path / "run.pt"
    assert trained(checkpoint=path).weight.equal(trained(checkpoint=path).weight)
    with pytest.raises(ValueError, match="other data or settings"):
        trained(X + 1, checkpoint=path)
    path.write_text("notes")
    with pytest.raises(ValueError, match="not a readable checkpoint"):
        trained(checkpoint=path)
    assert path.read_text() == "notes"
