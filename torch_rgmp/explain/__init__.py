"""What the label graph does to a prediction, as tables and as pictures.

The `plot_` functions need matplotlib. Each returns a `Figure` that pyplot does not know of: call
its `savefig`, or make it the last line of a notebook's cell.
"""

from torch_rgmp.explain._pairs import pairs_of
from torch_rgmp.explain.attribution import Explanation, explain_row
from torch_rgmp.explain.explanation_plot import plot_explanation
from torch_rgmp.explain.graph_plot import plot_graph
from torch_rgmp.explain.history_plot import plot_history
from torch_rgmp.explain.lamp_plot import plot_lamp

__all__ = [
    "Explanation",
    "explain_row",
    "pairs_of",
    "plot_explanation",
    "plot_graph",
    "plot_history",
    "plot_lamp",
]
