"""The refiner's recipe for many labels: another tool's best scores are the first candidates."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from torch_rgmp._utils.typing import Rows
from torch_rgmp.estimators.jobs import Job, Settings
from torch_rgmp.estimators.recipes._base import Trained
from torch_rgmp.estimators.recipes._refiner import RefinerRecipe
from torch_rgmp.estimators.recipes._score_checks import check_held_out, check_scales
from torch_rgmp.estimators.recipes._shortlist import ShortlistRecipe, ShortlistSpec
from torch_rgmp.estimators.shortlist import GivenScores
from torch_rgmp.features import Features, score_scale


class ShortlistRefinerRecipe(ShortlistRecipe):
    """Its `X` is a CSR matrix `[n, L]` that stores the scores of each row's best labels."""

    name = "shortlist_refiner"
    takes_scores = True
    offered = False
    finder = GivenScores
    rows_held = RefinerRecipe.rows_held
    defaults: ClassVar[Mapping[str, Any]] = {**RefinerRecipe.defaults, **ShortlistRecipe.defaults}
    unused: ClassVar[Mapping[str, str]] = {}

    def features(
        self,
        plain: Features,
        X: Rows,
        names: list[str],
        settings: Settings,
        distinct: np.ndarray | None,
    ) -> Features:
        return plain

    def fit(self, job: Job) -> Trained[ShortlistSpec]:
        training = job.data.training
        scores = training.X[training.rows].data
        is_probability = not ((scores < 0) | (scores > 1)).any()
        scale = {"is_probability": is_probability, "range": score_scale(scores)}
        if job.data.validation is not None:
            self.check_scale(job.data.validation.X, scale)
        check_held_out(job)
        trained = super().fit(job)
        return replace(trained, spec={**trained.spec, "scale": scale})

    @staticmethod
    def check_scale(scores: sparse.csr_array, scale: Mapping[str, Any]) -> None:
        """Refuse new scores that are not on the `scale` of a fitted model's spec."""
        check_scales(scores.data[None], [scale["is_probability"]], [scale["range"]])
