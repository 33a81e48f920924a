"""The release's inner modules had plain names, so calls to them still work."""

import numpy as np
import torch
from scipy import sparse

from tests.support import toy, toy_graph
from torch_rgmp.estimators import single
from torch_rgmp.estimators.job import Job
from torch_rgmp.estimators.stack import experts, model, recipe, sizes
from torch_rgmp.training import TrainConfig
from torch_rgmp.training.data import Labelled

X, Y = toy(40)
ROWS = torch.tensor(X)


def new_job(folder=None):
    data, config = Labelled.checked(X, sparse.csr_array(Y)), TrainConfig(verbose=False)
    return Job(data, None, config, {"max_epochs": 2}, torch.device("cpu"), folder, None)


def assert_rebuilds(blank, trained):
    blank.load_state_dict(trained.state_dict())
    assert blank.eval()(ROWS).equal(trained(ROWS))


def test_one_network(tmp_path):
    job = new_job(tmp_path)
    job.hold_out(0.25)
    assert (len(job.training.rows), len(job.validation.rows)) == (30, 10)
    spec = {"model": "paper", "options": {"channels": 4, "dropout": 0.0}}
    graph, trained = single.fit_single(job, toy_graph, spec)
    assert [record["epoch"] for record in job.history] == [1, 2]
    assert job.checkpoint("training").is_file() and trained.judge is trained.model
    assert_rebuilds(single.blank(trained.spec, graph, None), trained.model)


def test_the_stack():
    job = new_job()
    trained = recipe.fit_stack(job, toy_graph(), {"channels": 4, "num_layers": 1})
    assert job.history[-1]["stage"] == "graph"
    assert_rebuilds(recipe.blank(trained.spec, toy_graph()), trained.model)


def test_the_experts():
    fitted, held_out = experts.fit_experts(new_job())
    assert np.array_equal(np.sort(held_out.rows), np.arange(40))
    slots = model.Experts(fitted.scaler, list(fitted.networks), None, fitted.forest)
    assert slots.kernel is None and slots.num_scores == 2
    assert slots(ROWS).equal(fitted(ROWS)[..., [0, 3]])
    assert_rebuilds(model.Experts.blank(slots.options()), slots)


def test_sizes():
    assert sizes.choose_sizes(1500, 103, 103, 14, False, None) == sizes.Sizes(
        hidden=512, epochs=60, networks=5, fold_rows=300, kernel_rows=1500, trees=300
    )
    assert sizes.head_epochs(4880, 64) == 6
