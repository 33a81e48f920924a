import itertools

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import matthews_corrcoef
from torch_geometric.data import Batch

from tests.support import toy
from torch_rgmp import LabelGraph, io
from torch_rgmp._utils import labels as label_forms
from torch_rgmp.graph import Relation, phi_coefficients

NAMES = ["a", "b", "c", "d", "e"]


def edges(graph, kind=None):
    triples = zip(*graph.edge_index.tolist(), graph.edge_type.tolist(), strict=True)
    return {(u, v) for u, v, t in triples if kind in (None, t)}


def test_phi_counts_only_rows_where_both_are_observed():
    y = toy(60)[1]
    y[np.random.default_rng(0).random(y.shape) < 0.2] = np.nan
    phi = phi_coefficients(y)
    for u, v in itertools.combinations(range(5), 2):
        both = y[~np.isnan(y[:, [u, v]]).any(1)]
        assert phi[u, v] == phi[v, u] == pytest.approx(matthews_corrcoef(both[:, u], both[:, v]))


def test_phi_does_not_overflow():
    y = np.tile(np.array([[1, 1], [1, 1], [1, 0], [0, 0], [0, 0], [0, 1]], np.int8), (100_000, 1))
    assert phi_coefficients(y)[0, 1] == pytest.approx(1 / 3, abs=1e-14)


def test_constant_labels_have_no_edges_and_do_not_move_the_cuts():
    y = toy()[1]
    padded = LabelGraph.from_labels(np.c_[y, np.zeros(200), np.ones(200)], (30, 70))
    assert padded.num_nodes == 7
    assert edges(padded) == edges(LabelGraph.from_labels(y, (30, 70)))
    assert padded.cuts == pytest.approx(
        np.percentile(np.corrcoef(y.T)[np.triu_indices(5, 1)], [30, 70])
    )
    assert LabelGraph.from_labels(np.ones((3, 1))).num_edges == 0


def test_labels_that_exclude_each_other_never_pull():
    graph = LabelGraph.from_labels(np.eye(4)[[0, 0, 0, 1, 1, 2, 3]], (50, 50))
    assert edges(graph, 1)
    assert not edges(graph, 0)


def test_explicit_cuts():
    graph = LabelGraph.from_labels(toy()[1], cuts=(-0.5, 0.5))
    assert edges(graph, 0) == {(0, 1), (1, 0)}
    assert edges(graph, 1) == {(0, 2), (2, 0), (1, 2), (2, 1)}


@settings(max_examples=40)
@given(rows=st.integers(1, 30), labels=st.integers(1, 70), k=st.integers(1, 5), gaps=st.booleans())
def test_top_k_equals_brute_force(rows, labels, k, gaps):
    draw = np.random.default_rng(rows).random((rows, labels))
    y = np.where(gaps & (draw > 0.9), np.nan, draw < 0.25)
    phi = phi_coefficients(y)
    np.fill_diagonal(phi, 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(label_forms, "_CELLS_PER_CHUNK", 200)
        graph = LabelGraph.from_labels(y, top_k=k)
    for kind, strength in enumerate([phi, -phi]):
        best = np.argsort(-strength, axis=1, kind="stable")[:, :k]
        pairs = {(u, v) for u in range(labels) for v in best[u].tolist() if strength[u, v] > 0}
        assert edges(graph, kind) == pairs | {(v, u) for u, v in pairs}
    np.testing.assert_allclose(graph.edge_phi, phi[tuple(graph.edge_index.numpy())], rtol=1e-6)


FORMS = {
    "bool": lambda y: y > 0,
    "lists": lambda y: y.tolist(),
    "coo": sparse.coo_matrix,
    "tensor": lambda y: torch.tensor(y).bfloat16(),
    "sparse tensor": lambda y: torch.tensor(y).to_sparse(),
    "frame": lambda y: pd.DataFrame(y, columns=NAMES),
    "nullable frame": lambda y: pd.DataFrame(y, columns=NAMES).astype("Int64"),
    "sparse frame": lambda y: pd.DataFrame(y, columns=NAMES).astype(pd.SparseDtype(float, 0)),
    "tags": lambda y: [[NAMES[i] for i in np.flatnonzero(row)] for row in y],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_y_gives_the_same_graph(form):
    y = toy()[1]
    graph, plain = LabelGraph.from_labels(FORMS[form](y)), LabelGraph.from_labels(y)
    assert graph.edge_index.equal(plain.edge_index)
    assert graph.edge_phi.equal(plain.edge_phi)
    assert graph.label_names == (NAMES if "frame" in form or form == "tags" else list("01234"))


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([[0, 2]], {}, "value 2"),
        (np.zeros((0, 3)), {}, "at least one row"),
        (["a", "b"], {}, "list of tags"),
        (pd.Series([["a"], np.nan]), {}, "row 1 of the labels is nan"),
        ([[0, 1]], {"percentiles": (95, 5)}, "push <= pull"),
        ([[0, 1]], {"top_k": 0}, "top_k"),
        ([[0, 1]], {"top_k": 1, "cuts": (0, 0)}, "only one"),
        ([[0, 1]], {"label_names": ["a", "a"]}, "different names"),
        (sparse.eye(2, 10**6), {}, "top_k=16"),
    ],
)
def test_bad_input(y, options, message):
    with pytest.raises(ValueError, match=message):
        LabelGraph.from_labels(y, **options)


def test_data_methods_when_labels_edges_and_relations_are_equally_many(tmp_path):
    graph = LabelGraph.from_labels([["a", "b"], [], ["a", "b"]])
    assert graph.num_nodes == graph.num_edges == graph.num_relations == 2
    part = graph.subgraph(torch.tensor([1]))
    assert (part.label_names, part.relation_names, part.num_edges) == (["b"], ["pull", "push"], 0)
    assert len(part.edge_phi) == 0
    assert graph.edge_subgraph(torch.tensor([0])).label_names == ["a", "b"]
    batch = Batch.from_data_list([graph, graph])
    assert batch.edge_index.tolist() == [[0, 1, 2, 3], [1, 0, 3, 2]]
    assert batch[1].label_names == ["a", "b"]
    torch.save(graph, tmp_path / "graph.pt")
    assert torch.load(tmp_path / "graph.pt").to_frame().equals(graph.to_frame())


def test_cooccurrence():
    graph = LabelGraph.from_cooccurrence([["a", "b"], ["c"], ["a"]])
    assert edges(graph) == edges(graph, 0) == {(0, 1), (1, 0)}


@pytest.mark.parametrize("form", ["pairs", "networkx", "frame", "csv", "excel csv"])
def test_declared_relations(form, tmp_path):
    pairs, path = [("a", "d"), ("b", "d")], tmp_path / "edges.csv"
    text = "a,d\nb,d" if form == "csv" else "\ufeffParent;Child\r\n\r\nd; a\r\nd;b\r\n"
    path.write_text(text, encoding="utf-8")
    source = {"pairs": pairs, "networkx": nx.DiGraph(pairs), "frame": pd.DataFrame(pairs)}
    plain = LabelGraph.from_labels(toy()[1], label_names=NAMES)
    graph = plain.with_relations(
        Relation.hierarchy(source.get(form, path)), Relation.exclusions([("d", "e")])
    )
    assert graph.relation_names == ["pull", "push", "hierarchy", "hierarchy_inverse", "exclusion"]
    assert graph.activations[2:] == ["pull", "pull", "push"]
    assert [edges(graph, kind) for kind in (2, 3, 4)] == [
        {(0, 3), (1, 3)},
        {(3, 0), (3, 1)},
        {(3, 4), (4, 3)},
    ]
    assert plain.num_relations == 2
    assert graph.to_networkx().number_of_edges() == graph.num_edges


def test_bad_relations(tmp_path):
    graph = LabelGraph.from_labels([["music", "radio"], []])
    with pytest.raises(ValueError, match="unknown label 'musik'; did you mean 'music'"):
        graph.with_relations(Relation.synonyms([("musik", "radio")]))
    with pytest.raises(ValueError, match="already has a relation named 'pull'"):
        graph.with_relations(Relation("pull", []))
    (tmp_path / "edges.csv").write_text("a,b\nc\n")
    with pytest.raises(ValueError, match=r"edges\.csv, line 2"):
        Relation("r", tmp_path / "edges.csv")


def test_known_bookmarks_graph(real_data):
    folder = real_data / "bookmarks-labels"
    if not folder.is_dir():
        pytest.skip("needs the Bookmarks labels")
    data = io.read(folder / "bookmarks-labels.arff", folder / "bookmarks.xml")
    graph = LabelGraph.from_labels(data.y[:48_000], (5, 95), label_names=data.label_names)
    assert graph.cuts == pytest.approx((-0.01309, 0.04105), abs=5e-6)
    assert graph.edge_type.bincount().tolist() == [2154, 2154]
    assert [graph.edge_index[1, graph.edge_type == t].bincount().max() for t in (0, 1)] == [46, 192]
    relation = graph.to_frame().set_index(["source", "target"])["relation"]
    pairs = ["radio music", "search searchengine", "radio video", "music video", "shipyard search"]
    found = [relation[tuple(f"TAG_{name}" for name in pair.split())] for pair in pairs]
    assert found == ["pull", "pull", "push", "push", "push"]


def test_a_graph_of_declared_relations_alone():
    relations = Relation.hierarchy([("cat", "pet")]), Relation.exclusions([("cat", "dog")])
    graph = LabelGraph.from_relations(*relations)
    assert graph.label_names == ["cat", "dog", "pet"]
    assert sorted(graph.to_frame().iloc[:, :3].itertuples(index=False, name=None)) == [
        ("cat", "dog", "exclusion"),
        ("cat", "pet", "hierarchy"),
        ("dog", "cat", "exclusion"),
        ("pet", "cat", "hierarchy_inverse"),
    ]


def test_a_hierarchy_passes_over_terms_that_are_not_labels():
    pairs = [("cat", "feline"), ("lynx", "feline"), ("feline", "animal"), ("animal", "thing")]
    with pytest.warns(UserWarning, match="passes over 3 terms"):
        graph = LabelGraph.from_relations(Relation.hierarchy(pairs), label_names=["animal", "cat"])
    assert graph.edge_index[:, graph.edge_type == 2].tolist() == [[1], [0]]


@pytest.mark.parametrize("kind", [Relation.hierarchy, Relation.synonyms, Relation.exclusions])
def test_a_relation_names_labels_in_any_letter_case(kind):
    labels = ["pet", "Siamese cat"]
    exact = kind([("Siamese cat", "pet")]).edge_index(labels)
    assert kind([("siamese  CAT", "Pet")]).edge_index(labels).tolist() == exact.tolist()


@pytest.mark.parametrize("term", ["late_parcel", "late parcels", "late parcle", "lait parcel"])
def test_a_hierarchy_refuses_a_term_that_is_nearly_a_label(term):
    relation = Relation.hierarchy([("lost", "post"), (term, "post")])
    with pytest.raises(ValueError, match=f"{term!r}; did you mean 'late parcel'"):
        relation.edge_index(["lost", "post", "late parcel"])


@pytest.mark.parametrize(("term", "label"), [("GO0003774", "GO0003777"), ("Iran", "Iraq")])
def test_codes_and_short_names_are_not_taken_for_misspellings(term, label):
    with pytest.warns(UserWarning, match="passes over 1 terms"):
        Relation.hierarchy([("a", "b"), (term, "b")]).edge_index(["a", "b", label])


def test_a_header_says_which_column_is_the_parent(tmp_path):
    frame = pd.DataFrame({"Parent tag": ["pet"], "child_tag": ["cat"]})
    frame.to_csv(tmp_path / "a.csv", index=False)
    for edges in (frame, tmp_path / "a.csv"):
        assert Relation.hierarchy(edges).edges == (("cat", "pet"),)


def test_a_batch_counts_relations_and_not_graphs():
    from torch_geometric.data import Batch

    plain = LabelGraph.from_labels([["a", "b"], ["c"]], top_k=1)
    pairs = [("a", "c")]
    more, other = (
        plain.with_relations(kind(pairs)) for kind in (Relation.synonyms, Relation.exclusions)
    )
    assert Batch.from_data_list([plain] * 5).num_relations == 2
    assert Batch.from_data_list([plain, more]).num_relations == 3
    with pytest.raises(ValueError, match="different relations"):
        _ = Batch.from_data_list([more, other]).num_relations
    with pytest.raises(TypeError, match="to_data_list"):
        Batch.from_data_list([plain] * 5).to_frame()
