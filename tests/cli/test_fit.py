import json
from pathlib import Path

import numpy as np
import pytest

from torch_rgmp import LaMPClassifier, RGMPClassifier, load
from torch_rgmp.features import TableEncoder
from torch_rgmp.io import _tag_columns
from torch_rgmp.training.loop import Trainer


class Stop(Exception):
    pass


@pytest.fixture
def untrained(monkeypatch):
    """Fail if training starts."""
    monkeypatch.setattr(Trainer, "run", lambda _: pytest.fail("training started"))


@pytest.fixture
def given(monkeypatch):
    """What `fit` is called with, in place of training."""
    call = {}

    def record(clf, X, y, weight, **others):
        call.update(others, clf=clf, X=X, y=y, weight=weight)
        raise Stop

    for cls in (RGMPClassifier, LaMPClassifier):
        monkeypatch.setattr(cls, "fit", record)
    return call


def test_progress_is_on_stderr_and_quiet_silences_it(fit):
    result = fit("--plot", "curves.png")
    assert (result.status, result.out) == (0, "")
    assert "train_loss" in result.err and "wrote m.safetensors" in result.err
    assert Path("curves.png").read_bytes().startswith(b"\x89PNG")
    assert fit("-q") == (0, "", "")


def test_columns_are_described_before_training(fit, given, capsys):
    with pytest.raises(Stop):
        fit("--type", "SIZE=ignore")
    said = capsys.readouterr().err
    for part in ("45 rows", "6 labels", "id: id, not a feature", "text: text", "size: ignored"):
        assert part in said
    assert given["clf"].column_types == {"SIZE": "ignore"}


def test_the_file_is_opened_and_understood_once(fit, folder, monkeypatch):
    calls = []

    def count(owner, name):
        original = getattr(owner, name)

        def counted(first, *args, **options):
            calls.append((name, first))
            return original(first, *args, **options)

        monkeypatch.setattr(owner, name, counted)

    count(Path, "open")
    count(TableEncoder, "fit")
    count(_tag_columns.TagColumns, "convert")
    assert fit().status == 0
    assert calls.count(("open", folder / "small.csv")) == 1
    assert [name for name, _ in calls if name != "open"] == ["convert", "fit"]


def test_options_reach_the_estimator(fit, given):
    with pytest.raises(Stop):
        fit(
            *["--metric", "macro_f1", "--max-time", 9, "--seed", 7, "--device", "cpu"],
            *["--pos-weight", 2, "--loss", "asl", "--percentiles", 10, 90, "--checkpoint", "c"],
        )
    expected = {"recipe": "paper", "metric": "macro_f1", "max_time": 9, "random_state": 7}
    expected |= {"device": "cpu", "pos_weight": 2, "loss": "asl", "percentiles": (10, 90)}
    assert given["clf"].get_params().items() >= (expected | {"checkpoint": "c"}).items()


def test_early_stopping_follows_the_monitor(fit):
    assert fit("--monitor", "roc_auc").status == 0
    assert load("m.safetensors").monitor == "roc_auc"
    assert "monitor must be one of" in fit("--monitor", "luck").error


def test_weights_and_validation_rows(fit, given, frame, folder):
    frame.assign(w=np.arange(len(frame))).to_csv("a.csv", index=False)
    with pytest.raises(Stop):
        fit("--sample-weight", "W", "--validation", folder / "small.csv", data="a.csv")
    assert given["weight"].tolist() == list(range(len(frame))) and "w" not in given["X"]
    assert len(given["X_val"]) == given["y_val"].shape[0] == 45


def test_a_bad_weight_is_located(fit, frame, untrained):
    frame.assign(w=[1, 1, None, *[1] * 37]).to_csv("a.csv", index=False)
    error = fit("--sample-weight", "w", data="a.csv").error
    assert "a.csv: column 'w', row 3: an empty cell is not a weight" in error


def test_lamp_with_a_validation_file(fit, rgmp, folder):
    result = fit("--model", "lamp", "--lamp-graph", "fc", "--validation", folder / "test.csv")
    assert result.status == 0, result.err
    assert load("m.safetensors").graph == "fc"
    assert rgmp("predict", "m.safetensors", folder / "test.csv").out.count("\n") == 41
    assert "LaMP model" in rgmp("explain", "m.safetensors", folder / "test.csv").error


def test_declared_relations_are_stored_and_respected(fit, rgmp, folder):
    pairs = {"h": "child,parent\ncorn,grain", "s": "ship,café", "x": "oil,grain", "r": "oil,ship"}
    for name, text in pairs.items():
        Path(name).write_text(text, "utf-8")
    declared = ["--hierarchy", "h", "--synonyms", "s", "--exclusions", "x"]
    result = fit(*declared, "--relation", "by", "directed-push", "r", "--respect-relations")
    assert result.status == 0, result.err
    graph = load("m.safetensors").graph_
    assert dict(zip(graph.relation_names[2:], graph.activations[2:], strict=True)) == {
        **dict.fromkeys(["hierarchy", "hierarchy_inverse", "synonym"], "pull"),
        **dict.fromkeys(["exclusion", "by", "by_inverse"], "push"),
    }
    lines = rgmp("predict", "m.safetensors", folder / "test.csv").out.splitlines()[1:]
    assert any("grain" in line or "oil" in line for line in lines)
    for line in lines:
        assert not ("grain" in line and "oil" in line) and ("ship" in line) == ("café" in line)


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (["-o", "absent/m"], "does not exist"),
        (["-o", "."], "it is a folder"),
        (["-o", "m" * 300], "too long"),
        (["-o", "edges.csv", "--synonyms", "./edges.csv"], "also uses it"),
        (["--plot", "curves.txt"], "must end in .png"),
        (["--labels", "topic"], "--labels asks for 'topic'"),
        (["--type", "size=colour"], "is not one of number"),
        (["--sample-weight", "w"], "--sample-weight asks for 'w'"),
        (["--max-epochs", 0], "--max-epochs must be"),
        (["--device", "abacus"], "--device must be"),
        (["--device", "meta"], "cannot use"),
        (["--model", "lamp", "--top-k", 3], "--top-k does not apply to --model lamp"),
        (["--hierarchy", "edges.csv"], "unknown label 'grian'; did you mean 'grain'?"),
        (["--relation", "r", "tug", "edges.csv"], "KIND of --relation"),
        (["--respect-relations"], "needs --hierarchy"),
        (["--validation", "absent.csv"], "absent.csv: no such file"),
        (["--checkpoint", "edges.csv"], "edges.csv: file exists"),
    ],
)
def test_a_mistake_is_found_before_training(fit, untrained, args, expected):
    Path("edges.csv").write_text("corn,grian\n")
    assert expected in fit(*args).error


def test_without_labels_the_columns_are_listed(fit, untrained):
    assert "name the labels with --labels; the columns are 'id'" in fit(labels=()).error


def test_ambiguous_cells_name_their_flag(fit, frame, untrained):
    frame.assign(size="1,234").to_csv("a.csv", index=False)
    assert "set --decimal '.' or --decimal ','" in fit(data="a.csv").error
    frame.assign(size="01/02/2024").to_csv("a.csv", index=False)
    assert "--type" in fit(data="a.csv").error


def test_ctrl_c_keeps_the_old_model_and_a_checkpoint_resumes(fit, model, monkeypatch):
    Path("m.safetensors").write_bytes(model.read_bytes())
    epoch, started = Trainer.epoch, []

    def interrupted_once(trainer, bar):
        started.append(len(trainer.history) + 1)
        if started == [1, 2]:
            raise KeyboardInterrupt
        return epoch(trainer, bar)

    monkeypatch.setattr(Trainer, "epoch", interrupted_once)
    args = ["--max-epochs", 3, "--checkpoint", "state", "-q"]
    assert fit(*args) == (130, "", "rgmp: interrupted\n")
    assert Path("m.safetensors").read_bytes() == model.read_bytes()
    assert fit(*args).status == 0 and started == [1, 2, 2, 3]


def test_fit_ends_with_the_held_out_scores_of_the_validation_file(fit, rgmp, folder):
    lines = fit("--validation", folder / "test.csv", "--monitor", "roc_auc").err.splitlines()
    clf = load("m.safetensors")
    reports = [line for line in lines if "held-out rows" in line]
    assert reports == lines[-2:-1] and f"micro_f1 {clf.held_out_['micro_f1']:.3f}" in reports[0]
    scores = json.loads(rgmp("evaluate", "m.safetensors", folder / "test.csv", "--json").out)
    assert clf.held_out_["log_loss"] == pytest.approx(scores["log_loss"], abs=1e-5)
    assert "val_roc_auc" in clf.history_[-1]


def test_coherence_needs_relations(fit):
    assert "--coherent needs --hierarchy" in fit("--coherent").error


def test_a_column_of_groups_is_no_feature(fit, frame):
    frame.assign(author=[f"a{i // 4}" for i in range(40)]).to_csv("grouped.csv", index=False)
    done = fit("--groups", "author", "--columns", "text", data="grouped.csv")
    assert "40 rows in 10 sets of copies or groups" in done.err
    assert list(load("m.safetensors").feature_names_in_) == ["text"]


def test_rows_without_tags_are_counted(rgmp, given, capsys):
    done = [{"result": [{"value": {"choices": ["late"]}}]}]
    tasks = [{"data": {"text": f"parcel {i}"}, "annotations": done * (i < 4)} for i in range(7)]
    Path("export.json").write_text(json.dumps(tasks))
    with pytest.raises(Stop):
        rgmp("fit", "export.json", "--labels", "annotations", "--untagged-rows=keep", "-o", "m")
    assert "rows with no label: 3. They teach that none applies" in capsys.readouterr().err
