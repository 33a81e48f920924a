"""From a DataFrame of numbers, categories, dates and text to a feature matrix."""

from torch_rgmp.estimators.table._encoder import TableEncoder

__all__ = ["TableEncoder"]
