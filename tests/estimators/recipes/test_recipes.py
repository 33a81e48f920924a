import dataclasses
import json
import warnings
from functools import partial

import numpy as np
import pytest
import torch
from scipy import sparse
from torch import nn

from tests.support import DEVICES, toy
from torch_rgmp import LaMPClassifier, RGMPClassifier, RGMPRefiner, load
from torch_rgmp.estimators import _refiner
from torch_rgmp.estimators.experts import EXPERTS, Expert, Fitted, KernelExpert, NetworkBag
from torch_rgmp.estimators.recipes import RECIPES, NetworkRecipe, RGMPRecipe
from torch_rgmp.nn import RGMP, MLPEncoder

X, Y = toy(40)
QUICK = {"channels": 4, "max_epochs": 2, "verbose": False, "random_state": 0, "device": "cpu"}
MAKERS = {
    "default": lambda **p: RGMPClassifier(**QUICK | p),
    "encoder": lambda **p: RGMPClassifier(encoder=nn.Linear(6, 4), **QUICK | p),
    "paper": lambda **p: RGMPClassifier.paper(**QUICK | p),
    "lamp": lambda **p: LaMPClassifier(**QUICK | p),
}
default = MAKERS["default"]
TWINS = ["graph without fold 1", "graph without fold 2"]


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_leaves_its_job_alone_and_rebuilds_from_json(name, monkeypatch):
    recipe, seen = RECIPES[name], []
    fit = recipe.fit

    def watched(job):
        rows = job.data.training.rows.copy()
        seen.append(fit(job))
        assert job.data.validation is None and np.array_equal(job.data.training.rows, rows)
        with pytest.raises(dataclasses.FrozenInstanceError):
            job.data.training = None
        with pytest.raises(TypeError):
            job.settings.params["channels"] = 1
        return seen[0]

    monkeypatch.setattr(recipe, "fit", watched)
    if recipe.takes_scores:
        monkeypatch.setattr(_refiner, "MANY_LABELS", 5)
        rows = X[:, :5]  # a score for each label
        scores = rows if name == "refiner" else sparse.csr_array(rows)
        classifier = RGMPRefiner(max_epochs=1, verbose=False).fit(scores, Y)
    else:
        rows = X
        makers = MAKERS | {"shortlist": partial(MAKERS["default"], recipe="shortlist")}
        classifier = makers[name]().fit(rows, Y)
    (trained,) = seen
    spec = json.loads(json.dumps(trained.spec))
    assert recipe.needs_encoder(spec) == (name == "encoder")
    model = recipe.build(spec, trained.graph, getattr(classifier, "encoder", None))
    model.load_state_dict(trained.model.state_dict())
    x = torch.tensor(rows)
    torch.testing.assert_close(model.eval()(x), trained.model(x), rtol=0, atol=0)


def test_the_paper_recipe_takes_an_encoder(tmp_path):
    classifier = MAKERS["paper"](encoder=nn.Linear(6, 4)).fit(X, Y)
    classifier.save(tmp_path / "model")
    loaded = load(tmp_path / "model", encoder=nn.Linear(6, 4), device="cpu")
    assert (loaded.predict_proba(X) == classifier.predict_proba(X)).all()
    assert (loaded.recipe, loaded.decision_) == ("paper", "threshold")


@pytest.mark.parametrize(
    ("recipe", "message"), [("lamp", "recipe must be one of"), ("encoder", "needs your module")]
)
def test_a_recipe_that_does_not_apply_is_refused(recipe, message):
    with pytest.raises(ValueError, match=message):
        default(recipe=recipe).fit(X, Y)


@pytest.mark.parametrize(
    "param",
    [
        {"patience": 1},
        {"validation_fraction": 0.3},
        {"readout": "flat"},
        {"encoder": nn.Linear(6, 4)},
    ],
)
def test_a_parameter_that_the_recipe_cannot_use_warns_and_changes_nothing(param):
    with pytest.warns(
        UserWarning, match=f"{next(iter(param))} has no effect in the default"
    ) as caught:
        classifier = default(recipe="default", **param).fit(X, Y)
    assert [warning.filename for warning in caught if warning.category is UserWarning] == [__file__]
    assert (classifier.predict_proba(X) == default().fit(X, Y).predict_proba(X)).all()


@pytest.mark.parametrize("name", MAKERS)
def test_parameters_that_hold_do_not_warn(name):
    params = {"patience": None, "readout": "label"} if name == "default" else {"patience": 1}
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".* has no effect")
        assert MAKERS[name](**params).fit(X, Y).history_


def test_a_subclass_may_fix_parameters():
    class Fixed(RGMPClassifier):
        def __init__(self):
            super().__init__(recipe="paper", **QUICK)

    assert len(Fixed().fit(X, Y).history_) == 2


@pytest.mark.parametrize("device", DEVICES)
def test_tensors_are_taken_from_any_device(device, tmp_path):
    def tensor(values):  # NumPy refuses one that requires a gradient, as it does one on a GPU
        return torch.tensor(values, dtype=torch.float32, device=device, requires_grad=True)

    factors, weight = np.arange(1, 6, dtype=np.float32), np.arange(40) % 3
    classifier = default(pos_weight=tensor(factors), checkpoint=tmp_path).fit(X, Y)
    proba = classifier.predict_proba(X)
    assert (proba == default(pos_weight=factors).fit(X, Y).predict_proba(X)).all()
    assert (classifier.decide(tensor(proba)) == classifier.predict(X)).all()
    assert classifier.score(X, Y, tensor(weight)) == classifier.score(X, Y, weight)
    classifier.save(tmp_path / "model")
    assert load(tmp_path / "model").pos_weight == factors.tolist()


class Prior(Expert):
    name = "prior"

    def __init__(self, num_labels):
        super().__init__()
        self.options = {"num_labels": num_labels}
        self.register_buffer("logits", torch.zeros(num_labels, 1))

    def forward(self, x):
        return self.logits.expand(len(x), -1, -1)

    @classmethod
    def suits(cls, shape):
        return True

    @classmethod
    def cost(cls, shape):
        return 1e12

    @classmethod
    def fit(cls, task):
        expert = cls(task.shape.labels)
        expert.logits -= 1
        return Fitted(expert, expert(task.order[: task.scored]))


def test_a_new_expert_needs_only_its_class_and_its_entry(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(EXPERTS, "prior", Prior)
        classifier = default().fit(X, Y)
        assert classifier.model_.encode(torch.tensor(X))[..., -1].eq(-1).all()
        classifier.save(tmp_path / "model")
        loaded = load(tmp_path / "model", device="cpu")
        assert (loaded.predict_proba(X) == classifier.predict_proba(X)).all()
        assert "prior" not in default(max_time=10).fit(X, Y).model_.experts.by_name
    with pytest.raises(ValueError, match=r"expert 'prior'.*upgrade"):
        load(tmp_path / "model")


class Shallow(RGMPRecipe, NetworkRecipe):
    name = "shallow"

    def network(self, spec, graph, words):
        return RGMP(MLPEncoder(spec["width"], 8), graph, **spec["options"])


def test_a_new_recipe_needs_only_its_class_and_its_entry(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(RECIPES, "shallow", Shallow())
        classifier = default(recipe="shallow").fit(X, Y)
        classifier.save(tmp_path / "model")
        loaded = load(tmp_path / "model", device="cpu")
        assert isinstance(loaded.model_.network.encoder, MLPEncoder)
        assert (loaded.predict_proba(X) == classifier.predict_proba(X)).all()
    with pytest.raises(ValueError, match=r"recipe 'shallow'.*upgrade"):
        load(tmp_path / "model")


@pytest.mark.parametrize(
    ("changed", "name", "redone"),
    [
        (KernelExpert, "default", {"expert centroids"}),  # a subclass, with the same scores
        (NetworkBag, "default", {"expert networks", *(f"network {i}" for i in range(1, 6))}),
        (type(RECIPES["default"]), "default", {"graph", *TWINS}),
        (type(RECIPES["paper"]), "paper", {"training"}),
    ],
)
def test_a_revised_stage_is_redone_once_and_its_old_file_stays(
    changed, name, redone, tmp_path, monkeypatch
):
    MAKERS[name](checkpoint=tmp_path).fit(X, Y)
    before = contents(tmp_path)
    monkeypatch.setattr(changed, "revision", changed.revision + 1)
    with pytest.warns(UserWarning, match="is redone.*left in place") as caught:
        first = MAKERS[name](checkpoint=tmp_path).fit(X, Y)
    assert {str(w.message).split("'")[1] for w in caught if "redone" in str(w.message)} == redone
    after = contents(tmp_path)
    assert before.items() <= after.items() and len(after) == len(before) + len(redone)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".* is redone")
        assert MAKERS[name](checkpoint=tmp_path).fit(X, Y).history_ == first.history_


@pytest.mark.parametrize("name", MAKERS)
def test_clearing_a_checkpoint_removes_only_its_own_files(name, tmp_path):
    own = {"notes.txt": b"1", "best.pt": b"2", "graph.final.pt": b"3", "my-training.pt": b"4"}
    for file, data in own.items():
        (tmp_path / file).write_bytes(data)
    classifier = MAKERS[name](checkpoint=tmp_path, random_state=None).fit(X, Y)
    assert len(contents(tmp_path)) > len(own) + 1
    classifier.clear_checkpoint()
    assert contents(tmp_path) == own
    classifier.set_params(checkpoint=tmp_path / "absent").clear_checkpoint()


def test_kept_experts_serve_another_graph(tmp_path):
    first = default(checkpoint=tmp_path, random_state=None).fit(X, Y)
    first.clear_checkpoint(keep_experts=True)
    second = default(checkpoint=tmp_path, random_state=None, top_k=1).fit(X, Y)
    assert second.graph_.num_edges < first.graph_.num_edges
    assert second.history_[:-2] == first.history_[:-2]
    assert second.history_[-1] != first.history_[-1]
