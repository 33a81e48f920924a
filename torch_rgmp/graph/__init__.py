"""The label graph: which labels pull together and which push apart."""

from torch_rgmp.graph.label_graph import LabelGraph
from torch_rgmp.graph.phi import phi_coefficients
from torch_rgmp.graph.relation import Relation

__all__ = ["LabelGraph", "Relation", "phi_coefficients"]
