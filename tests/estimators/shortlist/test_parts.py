"""The sparse parts of a shortlist, each against a plain dense way to the same result."""

import numpy as np
import torch
from scipy import sparse

from torch_rgmp import LabelGraph
from torch_rgmp.estimators.shortlist import sparse_graph
from torch_rgmp.estimators.shortlist._counts import TermCounts
from torch_rgmp.estimators.shortlist._ranks import best_stored, merged
from torch_rgmp.estimators.shortlist._vectors import _highest


def ones(shape, density, seed):
    return sparse.csr_array(np.random.default_rng(seed).random(shape) < density, dtype=np.float32)


def test_the_best_stored_scores_come_first_and_ties_go_to_the_lower_label():
    scores = sparse.csr_array([[0, 2, 2, 3, 2], [0, 0, 0, 0, 0], [-1, 0, 0, 0, 1]])
    assert best_stored(scores, 3).tolist() == [[3, 1, 2], [-1, -1, -1], [4, 0, -1]]


def test_merged_lists_keep_their_order_and_have_each_label_once():
    lists = [np.array([[5, -1, 2], [-1, -1, -1]]), np.array([[2, 7, 5, 1], [3, 3, -1, -1]])]
    assert merged(lists, 3).tolist() == [[5, 2, 7], [3, -1, -1]]


def test_the_search_by_blocks_is_exact():
    merits = torch.randn(20, 1003)
    merits[0, -1] = 9
    np.testing.assert_array_equal(_highest(merits, 10), merits.topk(10).indices)


def test_counts_stand_for_three_rows_and_give_the_shares_of_terms():
    terms, y = ones((80, 12), 0.2, 0), ones((80, 9), 0.2, 1)
    counts = TermCounts.fit(terms, y, least_rows=3)
    table = (terms.T @ y).toarray()
    table[table < 3] = 0
    np.testing.assert_array_equal(counts._table().toarray(), table)

    shares = terms.toarray()[:, :, None] * table / (terms.sum(0)[:, None] + 3)
    candidates = np.tile([7, -1, 0, 4], (80, 1))
    scores = counts.scores(terms, candidates)[:, [0, 2, 3]] ** 2
    np.testing.assert_allclose(scores[..., 0], shares.sum(1)[:, [7, 0, 4]], rtol=1e-5)
    np.testing.assert_allclose(scores[..., 1], shares.max(1)[:, [7, 0, 4]], rtol=1e-5)


def test_the_sparse_graph_has_the_edges_that_chance_does_not_explain():
    y = ones((400, 12), 0.15, 2).toarray()
    y[:, 1] = y[:, 0] * (np.arange(400) % 4 > 0)
    y[:, 2] = (1 - y[:, 0]) * (np.arange(400) % 2)
    names = list("abcdefghijkl")
    whole = LabelGraph.from_labels(y, top_k=11, label_names=names).to_frame()
    expected = whole[(whole["phi"] > 0) | (400 * whole["phi"] ** 2 >= 4)]
    found = sparse_graph(sparse.csr_array(y), 11, names).to_frame()
    expected, found = (
        edges.sort_values(["source", "target"], ignore_index=True) for edges in (expected, found)
    )
    assert found.drop(columns="phi").equals(expected.drop(columns="phi"))
    np.testing.assert_allclose(found["phi"], expected["phi"], atol=1e-6)
    assert set(found["relation"]) == {"pull", "push"}


def test_labels_that_are_missing_together_still_push():
    y = np.array([[1, 0]] * 40 + [[0, 1]] * 40 + [[1, 1]] * 10 + [[np.nan, np.nan]] * 900)
    assert set(sparse_graph(sparse.csr_array(y), 1, ["a", "b"]).to_frame()["relation"]) == {"push"}
