"""What the label graph does to a prediction."""

from torch_rgmp.explain.attribution import Explanation, explain_row

__all__ = ["Explanation", "explain_row"]
