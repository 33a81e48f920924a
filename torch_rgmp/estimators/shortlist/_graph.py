"""The label graph of many labels, in a time that does not grow with the number of their pairs."""

import numpy as np
import torch
from scipy import sparse

from torch_rgmp._utils.labels import split_missing
from torch_rgmp._utils.sparse_rows import rows_of_values
from torch_rgmp.estimators.shortlist._ranks import best_in_rows
from torch_rgmp.graph import LabelGraph

_PULL = 0
_PUSH = 1
_LEAST_TOGETHER = 2  # one row of two rare labels has a high phi, and says little
_MOST_PUSHING = 1000  # labels; that rarer ones never meet is no surprise
_LEAST_CHI_SQUARE = 4  # of a push edge: two standard deviations


def sparse_graph(y: sparse.csr_array, top_k: int, label_names: list[str]) -> LabelGraph:
    """Each label's `top_k` strongest pulls, and the pushes among the commonest labels."""
    present, _ = split_missing(y)
    pulls = _pulls(present, top_k)
    pushes = _pushes(y, present.sum(0), top_k)
    # Two labels that are missing in the same rows seem to pull, even if they push where observed.
    pulls = pulls - pulls * (pushes != 0)
    edges = [pulls.tocoo(), pushes]
    kinds = np.repeat([_PULL, _PUSH], [part.nnz for part in edges])
    return LabelGraph(
        torch.from_numpy(np.hstack([np.stack(part.coords) for part in edges])).long(),
        torch.from_numpy(kinds).long(),
        torch.from_numpy(np.concatenate([part.data for part in edges])).float(),
        label_names=label_names,
    )


def _pulls(present: sparse.csr_array, top_k: int) -> sparse.csr_array:
    """Phi `[L, L]`, of pairs that occur together. A missing label counts as absent."""
    together = (present.T @ present).tocsr()
    first = rows_of_values(together)
    second = together.indices
    rates = present.sum(0) / present.shape[0]
    spreads = np.sqrt(rates * (1 - rates))
    covariance = together.data / present.shape[0] - rates[first] * rates[second]

    pulls = (first != second) & (together.data >= _LEAST_TOGETHER) & (covariance > 0)
    first = first[pulls]
    second = second[pulls]
    phi = covariance[pulls] / (spreads[first] * spreads[second])
    strongest, _ = best_in_rows(first, second, phi, top_k)
    chosen = (phi[strongest], (first[strongest], second[strongest]))
    one_way = sparse.csr_array(chosen, together.shape)
    return one_way.maximum(one_way.T)


def _pushes(y: sparse.csr_array, label_rows: np.ndarray, top_k: int) -> sparse.coo_array:
    """Phi `[L, L]`, of the pairs that meet more rarely than chance can explain."""
    commonest = np.argsort(-label_rows, kind="stable")[:_MOST_PUSHING]
    graph = LabelGraph.from_labels(y[:, commonest], top_k=top_k)
    phi = graph.edge_phi.numpy()
    pushes = (phi < 0) & (y.shape[0] * phi**2 >= _LEAST_CHI_SQUARE)
    pairs = commonest[graph.edge_index.numpy()[:, pushes]]
    return sparse.coo_array((phi[pushes], tuple(pairs)), (y.shape[1], y.shape[1]))
