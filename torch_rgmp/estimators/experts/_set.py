"""The chosen experts as one module."""

from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from torch_rgmp.estimators.experts._base import Expert
from torch_rgmp.estimators.experts._registry import EXPERTS
from torch_rgmp.features import FeatureScaler
from torch_rgmp.ops.sparse import csr_tensor


class ExpertSet(nn.Module):
    """From raw features `[B, N]` to every expert's scores of each label, `[B, L, C]`.

    Each expert is a submodule under its name, such as `.kernel`; one that was left out is `None`.
    The last of the N columns belong to the `views`, each of which is such a set itself.
    """

    accepts_sparse = True

    def __init__(
        self,
        scaler: FeatureScaler,
        experts: Mapping[str, Expert],
        views: Mapping[str, "ExpertSet"] | None = None,
    ) -> None:
        super().__init__()
        self.scaler = scaler
        for name, expert in experts.items():
            self.add_module(name, expert)
        for name in EXPERTS.keys() - experts.keys():
            setattr(self, name, None)
        self.views = nn.ModuleDict(views)

    @property
    def by_name(self) -> dict[str, Expert]:
        """The experts, in the order of their scores."""
        return {name: part for name, part in self.named_children() if isinstance(part, Expert)}

    @property
    def by_view(self) -> dict[str, "ExpertSet"]:
        """The sets of the further views, whose scores follow."""
        return {name: part for name, part in self.views.items() if isinstance(part, ExpertSet)}

    @property
    def num_scores(self) -> int:
        """How many scores each label gets, from the experts here and in the views."""
        of_experts = sum(expert.num_scores for expert in self.by_name.values())
        return of_experts + sum(view.num_scores for view in self.by_view.values())

    def options(self) -> dict[str, Any]:
        """The JSON config from which `from_options` builds the same module."""
        return {
            "width": len(self.scaler.scale),
            "kind": self.scaler.kind,
            "experts": {name: expert.options for name, expert in self.by_name.items()},
            "views": {name: view.options() for name, view in self.by_view.items()},
        }

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """A module to load a state dict into."""
        experts = {}
        for name, expert_options in options["experts"].items():
            if name not in EXPERTS:
                raise ValueError(
                    f"the model has the expert {name!r}, which this torch_rgmp lacks: "
                    "upgrade torch_rgmp"
                )
            experts[name] = EXPERTS[name].from_options(expert_options)
        views = {name: cls.from_options(view) for name, view in options.get("views", {}).items()}
        return cls(FeatureScaler(options["width"], options["kind"]), experts, views)

    def forward(self, x: Tensor) -> Tensor:
        if not self.views:
            return torch.cat(self._scores(x), -1)
        sets = [self, *self.by_view.values()]
        widths = [len(expert_set.scaler.scale) for expert_set in sets]
        scores = []
        for expert_set, columns in zip(sets, _split_columns(x, widths), strict=True):
            if expert_set.by_name:
                scores += expert_set._scores(columns)
        return torch.cat(scores, -1)

    def _scores(self, x: Tensor) -> list[Tensor]:
        experts = self.by_name.values()
        x = self.scaler(x)
        dense = x
        if x.layout != torch.strided and not all(expert.accepts_sparse for expert in experts):
            dense = x.to_dense()
        return [expert(x if expert.accepts_sparse else dense) for expert in experts]


def _split_columns(x: Tensor, widths: list[int]) -> list[Tensor]:
    """Like `x.split(widths, dim=1)`, which does not take a sparse tensor."""
    if x.layout == torch.strided:
        return list(x.split(widths, dim=1))
    x = x.to_sparse_csr()
    columns = x.col_indices()
    parts = []
    for start, end in pairwise(accumulate(widths, initial=0)):
        is_inside = (columns >= start) & (columns < end)
        inside_before = functional.pad(is_inside.cumsum(0), (1, 0))
        row_starts = inside_before[x.crow_indices()]
        part_columns = columns[is_inside].long() - start
        parts.append(csr_tensor(row_starts, part_columns, x.values()[is_inside], end - start))
    return parts
