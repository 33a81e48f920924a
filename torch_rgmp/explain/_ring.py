"""Labels on a ring, where no name can cover another, and edges across it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy

_DECLARED_PHI = 0.3  # a declared pair has no phi, and is placed like a fairly strong pull


def ring_order(names: Sequence[str], pairs: pd.DataFrame) -> list[str]:
    """`names` in an order that keeps labels that pull together, or are declared related, close."""
    if len(names) < 3:
        return list(names)
    index = pd.Index(names)
    source = index.get_indexer(pairs["source"])
    target = index.get_indexer(pairs["target"])
    has_phi = pairs["relation"].isin(["pull", "push"])
    closeness = np.where(has_phi, pairs["phi"].clip(lower=0), _DECLARED_PHI)
    inside = (source >= 0) & (target >= 0)
    near = np.zeros((len(names), len(names)))
    np.maximum.at(near, (source[inside], target[inside]), closeness[inside])
    distances = (1 - np.maximum(near, near.T))[np.triu_indices(len(names), 1)].clip(min=0)
    tree = hierarchy.linkage(distances, "average", optimal_ordering=True)
    return [names[i] for i in hierarchy.leaves_list(tree)]


def draw_edge(
    axes: Any, start: np.ndarray, bend: np.ndarray, end: np.ndarray, *, arrow: bool, **style: Any
) -> None:
    """A curve from `start` to `end` that leans towards `bend`."""
    from matplotlib import patches
    from matplotlib.path import Path

    curve = Path(np.array([start, bend, end]), [Path.MOVETO, Path.CURVE3, Path.CURVE3])
    axes.add_patch(patches.PathPatch(curve, fill=False, **style))
    if arrow:  # drawn apart, because a dashed line would break up its head
        head = patches.FancyArrowPatch(
            tuple(end + 1e-3 * (bend - end)),
            tuple(end),
            arrowstyle="-|>,head_length=1,head_width=0.45",
            mutation_scale=6 + 2 * style["linewidth"],
            shrinkA=0,
            shrinkB=0,
        )
        head.set(color=style["color"], zorder=style.get("zorder", 1))
        axes.add_patch(head)
