"""Running a trained model over many rows."""

from collections.abc import Iterator
from contextlib import nullcontext
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import nn

from torch_rgmp._utils.labels import label_matrix
from torch_rgmp._utils.typing import Labels, Rows
from torch_rgmp.training.batches import Inputs, in_batches, inputs_for
from torch_rgmp.training.takers import upload
from torch_rgmp.training.threads import sharing_cores


def device_of(model: nn.Module) -> torch.device:
    """Where a model's weights are."""
    return next(chain(model.parameters(), model.buffers())).device


def logit_batches(
    model: nn.Module, inputs: Inputs, rows: np.ndarray, batch_size: int, known: Any = None
) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
    """Yield each batch's row numbers and float32 logits. `known` is a CSR matrix over all rows."""
    model.eval()
    inputs.forget()
    # One batch is over before the machine's load could be seen.
    is_long = len(rows) > batch_size
    with sharing_cores() if is_long else nullcontext():
        for batch in in_batches(rows, batch_size):
            given = None
            if known is not None:
                given = upload(known[batch].toarray(), device_of(model))
            with torch.no_grad():
                logits = inputs.call(model, batch, known=given)
            yield batch, logits.float()


def proba_batches(
    model: nn.Module, X: Any, known: Any = None, batch_size: int = 256
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
    """Yield each batch's row numbers, probabilities, and part of `known`."""
    inputs = inputs_for(model, X, device_of(model))
    if known is not None and known.shape[0] != inputs.num_rows:
        raise ValueError(f"known has {known.shape[0]} rows, but X has {inputs.num_rows}")
    if inputs.num_rows == 0:
        raise ValueError("X has no rows")
    for rows, logits in logit_batches(model, inputs, np.arange(inputs.num_rows), batch_size, known):
        proba = logits.sigmoid().cpu().numpy()
        if np.isnan(proba).any():
            row = rows[np.isnan(proba).any(1)][0]
            raise ValueError(f"the model gave NaN for row {row}: look for NaN or infinity in it")
        given = None
        if known is not None:
            given = known[rows].toarray()
            proba = np.where(np.isnan(given), proba, given)
        yield rows, proba, given


def predict_proba(
    model: nn.Module, X: Rows, *, known: Labels | None = None, batch_size: int = 256
) -> np.ndarray:
    """`[n, L]` probabilities from a model that returns logits. Leaves it in evaluation mode.

    Args:
        model: The model, on any device.
        X: As for `train`.
        known: `[n, L]` with 1 for a confirmed label, 0 for a rejected one, and NaN elsewhere.
        batch_size: Rows per forward pass.
    """
    given = None
    if known is not None:
        given, _ = label_matrix(known, what="known")
    return np.concatenate([proba for _, proba, _ in proba_batches(model, X, given, batch_size)])
