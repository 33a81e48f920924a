"""Label message passing (LaMP), by Lanchantin, Sekhon and Qi."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from torch_rgmp._utils.checks import check_choice, check_count, check_number
from torch_rgmp.graph import LabelGraph
from torch_rgmp.nn._parameters import Composite
from torch_rgmp.nn.blocks import CrossAttentionBlock, SelfAttentionBlock
from torch_rgmp.nn.graph_holder import GraphHolder, graph_field
from torch_rgmp.nn.known import KnownEmbedding, as_given
from torch_rgmp.nn.readouts import LabelReadout
from torch_rgmp.ops.autograd import runs_plainly

_WORD_STD = 1 / 8  # of the words' first embeddings


class LaMPTrace(NamedTuple):
    """What LaMP computed on the way to its prediction, over S steps.

    Attributes:
        logits: `[2S, B, L]`, after each feature-to-label and each label-to-label pass.
        feature_attention: `[S, B, heads, L, T]`, from labels to tokens.
        label_attention: `[S, B, heads, L, L]`, from each label (row) to the others.
        tokens: `[B, T]`, the feature behind each token; -1 for padding and for the token that
            stands for the whole row.
    """

    logits: Tensor
    feature_attention: Tensor
    label_attention: Tensor
    tokens: Tensor


class _Neighbours(NamedTuple):
    allowed: Tensor | None  # [L, L], whom each label attends to; None for all
    edgeless: bool  # whether that is only itself


class LaMP(Composite, GraphHolder):
    """Label embeddings that attend, in turn, to the input and to their neighbours in a graph.

    Args:
        in_features: Width of the input.
        num_labels: Number of labels.
        graph: `"el"` (no edges), `"fc"` (all edges), or a `LabelGraph`, whose edge types are
            ignored. `LabelGraph.from_cooccurrence(y)` is the paper's `pr` graph.
        channels: Width of tokens and label states.
        num_steps: Rounds of feature-to-label and label-to-label messages.
        encoder_layers: Self-attention layers over a row's words.
        heads: Attention heads.
        dropout: Rate after each attention and feed-forward block.
        words: If true, each non-zero feature is a token; otherwise the whole row is one token.
        max_tokens: A longer row keeps the words with the largest values. In training on
            a GPU every row is padded to this, so set it no higher than the rows need.
        word_dropout: The share of a row's words that training leaves out.
        ordered: If true, a row is a text: integers `[B, T]` below `in_features` that number its
            words in order, then -1 as padding. Each of the first `max_tokens` is a token that
            knows its place, the more exactly the earlier it stands.

    Examples:
        >>> LaMP(10, 3, "fc", 16)(torch.randn(32, 10)).shape
        torch.Size([32, 3])
        >>> LaMP(10, 3, "fc", 16, ordered=True)(torch.tensor([[7, 2, 7], [4, -1, -1]])).shape
        torch.Size([2, 3])
    """

    _graph: _Neighbours

    allowed = graph_field("allowed", "`[L, L]`, whom each label attends to; `None` for all.")

    def __init__(
        self,
        in_features: int,
        num_labels: int,
        graph: LabelGraph | str = "fc",
        channels: int = 512,
        *,
        num_steps: int = 2,
        encoder_layers: int = 2,
        heads: int = 4,
        dropout: float = 0.2,
        words: bool = False,
        max_tokens: int = 512,
        word_dropout: float = 0.0,
        ordered: bool = False,
    ) -> None:
        super().__init__()
        self.words = words or ordered
        self.ordered = ordered
        self.word_dropout = check_number("word_dropout", word_dropout, below=1, zero=True)
        max_tokens = check_count("max_tokens", max_tokens)
        if not ordered:
            max_tokens = min(max_tokens, in_features)  # a set has each word only once
        self.max_tokens = max_tokens
        allowed = _attention_mask(graph, num_labels)
        self._graph = _Neighbours(allowed, _is_identity(allowed))

        self._spread = _WORD_STD if self.words else in_features**-0.5
        self.features = nn.Parameter(torch.randn(in_features, channels) * self._spread)
        self.row_token = nn.Parameter(torch.zeros(channels))
        self.places = None
        if ordered:
            num_places = (max_tokens**2).bit_length()  # two for each doubling of the place
            self.places = nn.Parameter(torch.zeros(num_places, channels))
        self.token_norm = nn.LayerNorm(channels)
        self.labels = nn.Parameter(torch.randn(num_labels, channels))
        steps = range(check_count("num_steps", num_steps))
        self.encoder = nn.ModuleList(
            CrossAttentionBlock(channels, channels, heads, dropout)
            for _ in range(check_count("encoder_layers", encoder_layers, least=0))
        )
        self.from_features = nn.ModuleList(
            CrossAttentionBlock(channels, channels, heads, dropout) for _ in steps
        )
        self.from_labels = nn.ModuleList(
            SelfAttentionBlock(channels, heads, dropout) for _ in steps
        )
        self.known = KnownEmbedding(channels)
        self.readout = LabelReadout(num_labels, channels)

    def _stored(self) -> dict[str, Tensor]:
        allowed = self._graph.allowed
        if allowed is None:
            return {}
        return {"allowed": allowed}

    def _build(self, allowed: Tensor) -> _Neighbours:  # type: ignore[override]
        size = len(self.labels)
        if allowed.shape != (size, size):
            raise ValueError(f"allowed must have shape [{size}, {size}], got {list(allowed.shape)}")
        return _Neighbours(allowed.clone(), _is_identity(allowed))

    def reset_parameters(self) -> None:
        """Draw all parameters afresh."""
        nn.init.normal_(self.features, std=self._spread)
        nn.init.zeros_(self.row_token)
        if self.places is not None:
            nn.init.zeros_(self.places)
        nn.init.normal_(self.labels)
        super().reset_parameters()

    def forward(self, x: Tensor, *, known: Tensor | None = None) -> Tensor:
        """Logits `[B, L]` for `x [B, in_features]`; `known` is as for `RGMP`."""
        return self.step_logits(x, known=known)[-1]

    def step_logits(self, x: Tensor, *, known: Tensor | None = None) -> Tensor:
        """The logits after every pass, `[2 * num_steps, B, L]`. Training averages their losses."""
        tokens, mask, _ = self._tokens(x)
        states = self._states(tokens, mask, known)
        return self._logits(states, known)

    def trace(self, x: Tensor, *, known: Tensor | None = None) -> LaMPTrace:
        """The intermediate predictions and the attention weights."""
        tokens, mask, features = self._tokens(x, trim=True)
        states = self._states(tokens, mask, known)
        allowed = self._allowed_on(x.device)
        feature_attention = []
        label_attention = []
        steps: Any = zip(self.from_features, self.from_labels, strict=True)
        for step, (from_features, from_labels) in enumerate(steps):
            feature_attention.append(from_features.weights(states[2 * step], tokens, mask))
            label_attention.append(from_labels.weights(states[2 * step + 1], allowed))
        return LaMPTrace(
            logits=self._logits(states, known),
            feature_attention=torch.stack(feature_attention),
            label_attention=torch.stack(label_attention),
            tokens=features,
        )

    def _tokens(self, x: Tensor, trim: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        """Encoded tokens `[B, T, d]`, which of them are real, and their feature indices `[B, T]`.

        With `trim`, T follows the longest row instead of `max_tokens`.
        """
        if x.layout != torch.strided:
            x = x.to_dense()
        # The first token stands for the whole row. It gives an empty row something to attend to.
        features = torch.full_like(x[:, :1], -1, dtype=torch.long)
        mask = torch.ones_like(features, dtype=torch.bool)
        if self.words:
            # Reading the longest row's length would stall a GPU, and be frozen into a trace.
            trim = trim or (x.is_cpu and runs_plainly(x))
            if self.ordered:
                embedded, words = self._in_order(x, trim)
            else:
                embedded, words = self._as_set(x, trim)
            tokens = torch.cat([self.row_token.expand(x.size(0), 1, -1), embedded], dim=1)
            mask = torch.cat([mask, words >= 0], dim=1)
            features = torch.cat([features, words], dim=1)
        else:
            tokens = (x @ self.features + self.row_token)[:, None]
        tokens = self.token_norm(tokens)
        for block in self.encoder:
            tokens = block(tokens, tokens, mask)
        return tokens, mask, features

    def _as_set(self, x: Tensor, trim: bool) -> tuple[Tensor, Tensor]:
        """The embeddings of the non-zero features, and their indices, with -1 for padding."""
        length = self.max_tokens
        if self.training and self.word_dropout:
            x = x * (torch.rand_like(x) >= self.word_dropout)
        if trim:
            length = min(length, int(x.count_nonzero(dim=1).max()))
        values, words = x.abs().topk(length, dim=1)
        embedded = nn.functional.embedding(words, self.features)
        return embedded, torch.where(values > 0, words, -1)

    def _in_order(self, x: Tensor, trim: bool) -> tuple[Tensor, Tensor]:
        """As `_as_set`, for word numbers; each embedding includes that of its place."""
        assert self.places is not None
        if x.is_floating_point() or x.dtype == torch.bool or x.dim() != 2:
            raise ValueError(
                f"ordered=True takes word numbers as integers [B, T], not {x.dtype} {[*x.shape]}"
            )
        words = x[:, : self.max_tokens].long()
        place = torch.ones_like(words[:1]).cumsum(1)  # [1, T], counted from 1
        if trim:
            length = int((place * (words >= 0)).max())
            words = words[:, :length]
            place = place[:, :length]
        if self.training and self.word_dropout:
            left_out = torch.rand_like(words, dtype=torch.float32) < self.word_dropout
            words = words.masked_fill(left_out, -1)
        # A place's vector is number floor(2 * log2(place)), found here without rounding.
        powers = 2 ** torch.arange(1, len(self.places), device=x.device)
        place_vectors = self.places[(place[..., None] ** 2 >= powers).sum(-1)]
        embedded = nn.functional.embedding(words.clamp(min=0), self.features)
        return embedded + place_vectors, words

    def _states(self, tokens: Tensor, mask: Tensor, known: Tensor | None) -> list[Tensor]:
        """The label states `[B, L, d]` at the start, and after each pass."""
        allowed = self._allowed_on(tokens.device)
        start = self.labels.expand(tokens.size(0), -1, -1)
        if known is None:
            states = [start + self.known.unused()]
        else:
            states = [self.known(start, known)]
        for from_features, from_labels in zip(self.from_features, self.from_labels, strict=True):
            states.append(from_features(states[-1], tokens, mask))
            states.append(from_labels(states[-1], allowed, alone=self._graph.edgeless))
        return states

    def _allowed_on(self, device: torch.device) -> Tensor | None:
        allowed = self._graph.allowed
        if allowed is None:
            return None
        return allowed.to(device)

    def _logits(self, states: list[Tensor], known: Tensor | None) -> Tensor:
        logits = torch.stack([self.readout(after_pass) for after_pass in states[1:]])
        return as_given(logits, known)


def _is_identity(allowed: Tensor | None) -> bool:
    if allowed is None or allowed.is_meta:
        return False
    return int(allowed.sum()) == int(allowed.diagonal().sum()) == len(allowed)


def _attention_mask(graph: LabelGraph | str, num_labels: int) -> Tensor | None:
    if isinstance(graph, LabelGraph):
        if graph.num_nodes != num_labels:
            raise ValueError(f"the graph has {graph.num_nodes} labels, not {num_labels}")
        allowed = torch.eye(num_labels, dtype=torch.bool)
        source, target = graph.edge_index.cpu()
        allowed[target, source] = True
        return allowed
    if graph == "pr":
        raise ValueError('the "pr" graph needs labels: pass LabelGraph.from_cooccurrence(y)')
    check_choice("graph", graph, ("el", "fc"))
    if graph == "fc":
        return None
    return torch.eye(num_labels, dtype=torch.bool)
