"""A label graph's edges as people count them: each pair once."""

import numpy as np
import pandas as pd

from torch_rgmp.graph import LabelGraph


def pairs_of(graph: LabelGraph) -> pd.DataFrame:
    """The columns of `graph.to_frame()` and `directed`, by relation and then strongest first.

    An edge and its reverse make one undirected pair, and a directed relation's inverse is left out.
    """
    source, target = graph.edge_index.cpu().numpy()
    edge_type = graph.edge_type.cpu().numpy()
    size = graph.num_nodes
    key = (edge_type * size + source) * size + target
    reverse_key = (edge_type * size + target) * size + source
    edges = graph.to_frame().assign(directed=~np.isin(key, reverse_key))

    inverses = [f"{name}_inverse" for name in graph.relation_names]
    kept = (edges["directed"] | (source <= target)) & ~edges["relation"].isin(inverses)
    order = np.lexsort((-edges["phi"].abs(), edge_type))
    order = order[kept.to_numpy()[order]]
    return edges.iloc[order].reset_index(drop=True)
