"""Names for the kinds of argument that several packages take."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

if TYPE_CHECKING:
    import torch
    from torch_geometric.data import Data, Dataset

Sparse: TypeAlias = sparse.sparray | sparse.spmatrix
#: Features after conversion: float32, dense or CSR.
Matrix: TypeAlias = np.ndarray | sparse.csr_array
#: Numbers, from any library and on any device.
Numbers: TypeAlias = Union[ArrayLike, "torch.Tensor"]
#: `X`: a matrix, a table or texts; for a user's encoder also graphs, or several tensors.
Rows: TypeAlias = Union[
    Numbers, Sparse, pd.DataFrame, Sequence[Any], Mapping[str, Any], "Dataset", "Data"
]
#: `y` or `known`: a matrix or table of 0, 1 and NaN, or each row's tags.
Labels: TypeAlias = Numbers | Sparse | pd.DataFrame | Sequence[Collection[str | int]]
#: A relation's activation: "pull", "push", "none", or any function or module.
Activation: TypeAlias = str | Callable[["torch.Tensor"], "torch.Tensor"]
Device: TypeAlias = Union[str, int, "torch.device", None]
RandomState: TypeAlias = int | np.random.RandomState | None
FilePath: TypeAlias = str | os.PathLike[str]
#: What early stopping follows: a name, or a function of the true labels and the probabilities.
Monitor: TypeAlias = str | Callable[[np.ndarray, np.ndarray], float]
#: One record per epoch, with the name of its `stage`.
History: TypeAlias = list[dict[str, Any]]
