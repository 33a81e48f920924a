"""A pretrained text encoder from Hugging Face or a folder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, Self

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
_PROBE = "The quick brown fox, 12 ways."
_PROBE_SIZE = 16
_PROBE_TOLERANCE = 0.02  # of its largest value; devices differ by far less
_QUIET_SECONDS = 2


def transformers() -> ModuleType:
    """The package, which is an extra."""
    return require("transformers", "A text encoder")


class _Loaded(NamedTuple):
    tokenizer: Any
    model: Any


@contextmanager
def _without_progress_bars() -> Iterator[None]:
    logging = transformers().utils.logging
    were_enabled = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if were_enabled:
            logging.enable_progress_bar()


@lru_cache(maxsize=1)
def _load(name: str, revision: str | None, device: str) -> _Loaded:
    library = transformers()
    options = {"revision": revision, "trust_remote_code": False}
    try:
        with (
            _without_progress_bars(),
            torch.random.fork_rng(devices=[]),
            torch.inference_mode(False),
        ):
            tokenizer = library.AutoTokenizer.from_pretrained(name, **options)
            # On a GPU, `use_kernels` would fetch code for some layers from the hub, and run it.
            model = library.AutoModel.from_pretrained(
                name, use_safetensors=True, use_kernels=False, **options
            )
    except (OSError, ValueError) as error:
        which = f"{name!r} at revision {revision}" if revision else repr(name)
        raise ValueError(
            f"the text encoder {which} cannot be had: {str(error).splitlines()[0]} Check the name "
            "and the connection, or copy the encoder, with safetensors weights, to a folder and "
            f"name that with {option('text_encoder')}"
        ) from None
    return _Loaded(tokenizer, model.float().to(device).eval())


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
        if Path(name).is_dir():
            name = str(Path(name).resolve())
        _load.cache_clear()  # the folder may have changed
        encoder = cls(name, device=device, verbose=verbose)
        revision = getattr(encoder.model.config, "_commit_hash", None)
        return replace(encoder, revision=revision, probe=encoder._probed().tolist())

    @property
    def model(self) -> Any:
        """The transformer, which others share: copy it to train it."""
        return _load(self.name, self.revision, self.device).model

    @property
    def _tokenizer(self) -> Any:
        return _load(self.name, self.revision, self.device).tokenizer

    @property
    def window(self) -> int:
        """The most tokens that it reads at once."""
        positions = getattr(self.model.config, "max_position_embeddings", _WINDOW)
        return min(_WINDOW, self._tokenizer.model_max_length, positions)

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """`[n, 2 d]`: the mean and the maximum of each text's token states."""
        difference = np.abs(self._probed() - self.probe).max()
        if difference > _PROBE_TOLERANCE * np.abs(self.probe).max():
            raise ValueError(
                f"{self.name!r} is not the text encoder that the model was trained with; name a "
                f"folder that holds that one with {option('text_encoder')}"
            )
        places, distinct = pd.factorize(np.array(texts, object))
        bar = tqdm(
            desc="embedding",
            total=len(distinct),
            unit=" texts",
            delay=_QUIET_SECONDS,
            disable=not self.verbose,
        )
        with bar, sharing_cores():
            parts = [
                self._embedded(distinct[start : start + _TEXTS_AT_ONCE].tolist(), bar)
                for start in range(0, len(distinct), _TEXTS_AT_ONCE)
            ]
        return np.concatenate(parts)[places]

    def tokens(self, texts: Sequence[str]) -> list[list[int]]:
        """The token numbers of each text's first window."""
        return self._tokenized(texts, overflow=False)["input_ids"]

    def _probed(self) -> np.ndarray:
        return self._embedded([_PROBE])[0, :_PROBE_SIZE]

    def _tokenized(self, texts: Sequence[str], *, overflow: bool) -> Any:
        return self._tokenizer(
            [text[:_MOST_CHARACTERS].encode(errors="replace").decode() for text in texts],
            truncation=True,
            max_length=self.window,
            return_overflowing_tokens=overflow,
        )

    @torch.no_grad()
    def _embedded(self, texts: list[str], bar: tqdm | None = None) -> np.ndarray:
        """A long text is read in windows, whose tokens are pooled together."""
        encoded = self._tokenized(texts, overflow=True)
        windows = encoded["input_ids"]
        text_of = np.array(encoded["overflow_to_sample_mapping"])
        place_in_text = np.arange(len(text_of)) - text_of.searchsorted(text_of)
        wanted = np.flatnonzero(place_in_text < _MOST_WINDOWS)

        shape = (len(texts), self.model.config.hidden_size)
        sums = np.zeros(shape)
        peaks = np.full(shape, -np.inf)
        counts = np.zeros((len(texts), 1))
        for batch in _batches_by_length(windows, wanted):
            states, is_real = token_states(self.model, shifted_tokens([windows[i] for i in batch]))
            np.add.at(sums, text_of[batch], (states * is_real).sum(1).cpu().numpy())
            np.add.at(counts, text_of[batch], is_real.sum(1).cpu().numpy())
            highest = states.masked_fill(~is_real, -torch.inf).amax(1)
            np.maximum.at(peaks, text_of[batch], highest.cpu().numpy())
            if bar is not None:
                bar.update(int((place_in_text[batch] == 0).sum()))
        means = sums / counts.clip(min=1)
        return np.hstack([means, np.where(counts > 0, peaks, 0)]).astype(np.float32)


def _batches_by_length(windows: list[list[int]], wanted: np.ndarray) -> Iterator[list[int]]:
    """The numbers of the `wanted` windows, the longest first, so that little is padding."""
    waiting = sorted(wanted.tolist(), key=lambda number: -len(windows[number]))
    while waiting:
        size = _BATCH_TOKENS // max(1, len(windows[waiting[0]]))
        yield waiting[:size]
        waiting = waiting[size:]


def shifted_tokens(rows: Sequence[Sequence[int]], width: int | None = None) -> Tensor:
    """`[n, width]` token numbers plus 1, so that 0 pads a row, as it does in a sparse matrix."""
    tokens = np.zeros((len(rows), width or max(1, *map(len, rows))), np.int64)
    for padded, row in zip(tokens, rows, strict=True):
        padded[: len(row)] = np.add(row, 1)
    return torch.from_numpy(tokens)


def token_states(model: Any, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """The states `[B, T, d]` of `shifted_tokens`, and which `[B, T, 1]` are not padding."""
    tokens = tokens.to(model.device)
    is_real = tokens > 0
    numbers = torch.where(is_real, tokens - 1, model.config.pad_token_id or 0)
    states = model(input_ids=numbers, attention_mask=is_real.long())[0]
    return states.float(), is_real[..., None]
