"""A pretrained text encoder from Hugging Face or a folder."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from tqdm import tqdm

from torch_rgmp._utils.messages import option
from torch_rgmp._utils.optional import require
from torch_rgmp.training.threads import sharing_cores

_WINDOW = 256  # tokens; sentence encoders are trained on no more, and cost grows as its square
_MOST_WINDOWS = 16  # of one text
_MOST_CHARACTERS = 10 * _WINDOW * _MOST_WINDOWS  # so that the rest is not even tokenised
_BATCH_TOKENS = 4096
_TEXTS_AT_ONCE = 4096  # tokenised together, and sorted by length
_PROBE, _PROBE_SIZE = "The quick brown fox, 12 ways.", 16
_PROBE_TOLERANCE = 0.02  # of its largest value; devices differ by far less
_QUIET_SECONDS = 2


def transformers() -> ModuleType:
    """The package, which is an extra."""
    return require("transformers", "A text encoder")


@lru_cache(maxsize=1)
def _loaded(name: str, revision: str | None, device: str) -> tuple[Any, Any]:
    library, options = transformers(), {"revision": revision, "trust_remote_code": False}
    bars = library.utils.logging
    restore = bars.enable_progress_bar if bars.is_progress_bar_enabled() else lambda: None
    bars.disable_progress_bar()
    try:
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
            tokenizer = library.AutoTokenizer.from_pretrained(name, **options)
            # On a GPU, `use_kernels` would fetch code for some layers from the hub, and run it.
            model = library.AutoModel.from_pretrained(
                name, use_safetensors=True, use_kernels=False, **options
            )
    except (OSError, ValueError) as error:
        raise ValueError(
            f"the text encoder {name!r}{f' at revision {revision}' if revision else ''} cannot be "
            f"had: {str(error).splitlines()[0]} Check the name and the connection, or copy the "
            f"encoder, with safetensors weights, to a folder and name that with "
            f"{option('text_encoder')}"
        ) from None
    finally:
        restore()
    return tokenizer, model.float().to(device).eval()


@dataclass(frozen=True)
class TextEncoder:
    """Which encoder a model uses. Its weights are fetched when they are first needed.

    Attributes:
        name: A name on the Hugging Face hub, or a folder.
        revision: The commit of that name.
        probe: The start of a fixed text's embedding, by which another encoder is told apart.
        device: Where it runs.
        verbose: Whether long work shows progress.
    """

    name: str
    revision: str | None = None
    probe: list[float] = field(default_factory=list)
    device: str = "cpu"
    verbose: bool = False

    @classmethod
    def open(cls, name: str, device: str, verbose: bool) -> Self:
        """The encoder that has this name now."""
        name = str(Path(name).resolve()) if Path(name).is_dir() else name
        _loaded.cache_clear()  # the folder may have changed
        encoder = cls(name, device=device, verbose=verbose)
        revision = getattr(encoder.model.config, "_commit_hash", None)
        probe = encoder._embedded([_PROBE])[0, :_PROBE_SIZE].tolist()
        return replace(encoder, revision=revision, probe=probe)

    @property
    def model(self) -> Any:
        """The transformer, which others share: copy it to train it."""
        return _loaded(self.name, self.revision, self.device)[1]

    @property
    def window(self) -> int:
        """The most tokens that it reads at once."""
        tokenizer, model = _loaded(self.name, self.revision, self.device)
        positions = getattr(model.config, "max_position_embeddings", _WINDOW)
        return min(_WINDOW, tokenizer.model_max_length, positions)

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """`[n, 2 d]`: the mean and the maximum of each text's token states."""
        found = self._embedded([_PROBE])[0, :_PROBE_SIZE]
        if np.abs(found - self.probe).max() > _PROBE_TOLERANCE * np.abs(self.probe).max():
            raise ValueError(
                f"{self.name!r} is not the text encoder that the model was trained with; name a "
                f"folder that holds that one with {option('text_encoder')}"
            )
        places, distinct = pd.factorize(np.array(texts, object))
        options = {"disable": not self.verbose, "delay": _QUIET_SECONDS, "unit": " texts"}
        with tqdm(desc="embedding", total=len(distinct), **options) as bar, sharing_cores():
            parts = [
                self._embedded(distinct[start : start + _TEXTS_AT_ONCE].tolist(), bar)
                for start in range(0, len(distinct), _TEXTS_AT_ONCE)
            ]
        return np.concatenate(parts)[places]

    def tokens(self, texts: Sequence[str]) -> list[list[int]]:
        """The token numbers of each text's first window."""
        return self._tokenized(texts, overflow=False)["input_ids"]

    def _tokenized(self, texts: Sequence[str], *, overflow: bool) -> Any:
        return _loaded(self.name, self.revision, self.device)[0](
            [text[:_MOST_CHARACTERS].encode(errors="replace").decode() for text in texts],
            truncation=True,
            max_length=self.window,
            return_overflowing_tokens=overflow,
        )

    @torch.no_grad()
    def _embedded(self, texts: list[str], bar: tqdm | None = None) -> np.ndarray:
        """A long text is read in windows, whose tokens are pooled together."""
        encoded = self._tokenized(texts, overflow=True)
        windows, owner = encoded["input_ids"], np.array(encoded["overflow_to_sample_mapping"])
        place, lengths = np.arange(len(owner)) - owner.searchsorted(owner), [*map(len, windows)]
        left = sorted(np.flatnonzero(place < _MOST_WINDOWS), key=lambda i: -lengths[i])
        width = self.model.config.hidden_size
        sums, peaks = np.zeros((len(texts), width)), np.full((len(texts), width), -np.inf)
        counts = np.zeros((len(texts), 1))
        while left:
            size = _BATCH_TOKENS // max(1, lengths[left[0]])
            batch, left = left[:size], left[size:]
            states, real = token_states(self.model, shifted_tokens([windows[i] for i in batch]))
            np.add.at(sums, owner[batch], (states * real).sum(1).cpu().numpy())
            np.add.at(counts, owner[batch], real.sum(1).cpu().numpy())
            highest = states.masked_fill(~real, -torch.inf).amax(1)
            np.maximum.at(peaks, owner[batch], highest.cpu().numpy())
            if bar is not None:
                bar.update(int((place[batch] == 0).sum()))
        pooled = [sums / counts.clip(min=1), np.where(counts > 0, peaks, 0)]
        return np.hstack(pooled).astype(np.float32)


def shifted_tokens(rows: Sequence[Sequence[int]], width: int | None = None) -> Tensor:
    """`[n, width]` token numbers plus 1, so that 0 pads a row, as it does in a sparse matrix."""
    tokens = np.zeros((len(rows), width or max(1, *map(len, rows))), np.int64)
    for out, row in zip(tokens, rows, strict=True):
        out[: len(row)] = np.add(row, 1)
    return torch.from_numpy(tokens)


def token_states(model: Any, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """The states `[B, T, d]` of `shifted_tokens`, and which `[B, T, 1]` are not padding."""
    tokens = tokens.to(model.device)
    real = tokens > 0
    numbers = torch.where(real, tokens - 1, model.config.pad_token_id or 0)
    return model(input_ids=numbers, attention_mask=real.long())[0].float(), real[..., None]
