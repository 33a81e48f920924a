"""Finding the tags that are missing from a training set, or wrong in it."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from torch_rgmp._utils.checks import check_count
from torch_rgmp._utils.typing import Labels, Numbers, RandomState, Rows
from torch_rgmp.analysis._expert_suspects import expert_suspects
from torch_rgmp.analysis._shortlist_suspects import shortlist_suspects
from torch_rgmp.estimators import RGMPClassifier
from torch_rgmp.estimators.jobs import Job
from torch_rgmp.estimators.preparation import named_labels, prepare_data
from torch_rgmp.estimators.recipes import DefaultRecipe, Recipe, ShortlistRecipe
from torch_rgmp.estimators.storage import adapted_to_folder
from torch_rgmp.features import Features
from torch_rgmp.training.runtime import seeded
from torch_rgmp.training.threads import sharing_cores

_LEAST_ROWS = 20


def audit(
    X: Rows,
    y: Labels,
    *,
    label_names: Sequence[str] | None = None,
    groups: Numbers | None = None,
    limit: int | None = 100,
    random_state: RandomState = 0,
    estimator: RGMPClassifier | None = None,
    features: Features | None = None,
) -> pd.DataFrame:
    """List the cells of `y` that are most likely to be mistakes, the likeliest first.

    Each cell is compared with its probability given the row's features and its other tags, from
    models that saw neither the cell nor its row. Every row is looked at. Where `fit` would make a
    shortlist, so are all its tags, but only those absent labels that are on its shortlist.

    Args:
        X: An array, a sparse matrix, a DataFrame or a list of texts.
        y: The labels, in any form that `fit` takes. Missing cells are skipped.
        label_names: As for `fit`.
        groups: As for `fit`.
        limit: How many cells to list; `None` for all.
        random_state: Makes it repeatable on CPU.
        estimator: A classifier of the default recipe, for such settings as `column_types`,
            `max_time`, `device` and `verbose`. It is not fitted.
        features: As for `fit`.

    Returns:
        A row per cell: `row`, its position; `label`; `issue`, `"missing"` or `"wrong"`; `score`,
        a rough chance that it is a mistake; and `because`, the row's tags that speak for and
        against the label, each with the share of such rows that have it.

    Example:
        >>> from torch_rgmp import audit
        >>> tags = [["grain", "wheat"], ["oil"]] * 30
        >>> tags[4] = ["wheat"]
        >>> audit(["wheat harvest", "crude oil"] * 30, tags, limit=1).drop(columns="score")
           row  label    issue                         because
        0    4  grain  missing  for: wheat (94%), no oil (94%)
    """
    if limit is not None:
        check_count("limit", limit)
    with sharing_cores():
        recipe, job = start_audit(
            X,
            y,
            label_names=label_names,
            groups=groups,
            random_state=random_state,
            estimator=estimator,
            features=features,
        )
        suspects = shortlist_suspects if isinstance(recipe, ShortlistRecipe) else expert_suspects
        with seeded(job.config.seed, job.device):
            cells = suspects(job, limit)
    columns = {
        "row": cells["row"].to_numpy(),
        "label": np.array(job.data.label_names, object)[cells["label"]],
        "issue": np.array(["missing", "wrong"], object)[cells["is_present"]],
        "score": special.expit(cells["odds"].to_numpy()),
        "because": cells["because"].tolist(),
    }
    return pd.DataFrame(columns)


def start_audit(
    X: Rows,
    y: Labels,
    *,
    label_names: Sequence[str] | None = None,
    groups: Numbers | None = None,
    random_state: RandomState = 0,
    estimator: RGMPClassifier | None = None,
    features: Features | None = None,
) -> tuple[Recipe[Any], Job]:
    """Check the arguments of `audit`, and return the recipe and the job that score the rows."""
    started = time.monotonic()
    if estimator is None:
        estimator = RGMPClassifier(verbose=False)
    _check_estimator(estimator)
    y, label_names = named_labels(y, label_names)
    num_rows, num_labels = y.shape
    recipe = estimator._recipe_for(X, y, num_rows, num_labels, features)
    recipe.check_size(num_labels)

    params = estimator.get_params(deep=False)
    params["random_state"] = random_state
    params["graph"] = None  # a given one may know the very rows that are to be judged
    params["store_rows"] = True  # no model is kept, and rare words and tags are evidence too
    settings = recipe.resolve(params)
    data = prepare_data(
        recipe,
        settings,
        X,
        y,
        owner="the audit",
        groups=groups,
        label_names=label_names,
        features=features,
    )
    num_rows = len(data.training.rows)
    if num_rows < _LEAST_ROWS:
        raise ValueError(f"an audit needs at least {_LEAST_ROWS} rows, got {num_rows}")
    return adapted_to_folder(recipe, Job.start(data, settings, started))


def _check_estimator(estimator: object) -> None:
    if (
        not isinstance(estimator, RGMPClassifier)
        or estimator.encoder
        or estimator.recipe not in ("auto", DefaultRecipe.name, ShortlistRecipe.name)
    ):
        raise ValueError("an audit needs held-out scores, which only the default recipe gives")
    if estimator.fine_tune:
        raise ValueError("an audit needs a held-out score of every row: leave out fine_tune")
