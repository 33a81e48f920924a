"""A Hugging Face encoder under the label graph, on CSV files of texts and tags.

Needs transformers (the `text` extra). Each label's query attends over the encoder's tokens. The
encoder is frozen and run once, unless --fine-tune is given, which wants a GPU.
"""

import argparse

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm
from transformers import AutoModel, AutoTokenizer

from torch_rgmp import RGMPClassifier, io
from torch_rgmp.nn import LabelQueries


class TextEncoder(nn.Module):
    """Token ids to one state per label."""

    def __init__(self, backbone: nn.Module, queries: LabelQueries) -> None:
        super().__init__()
        self.backbone = backbone
        self.queries = queries

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        tokens = self.backbone(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        return self.queries(tokens, attention_mask)


@torch.no_grad()
def embed(backbone: nn.Module, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
    """The frozen encoder's tokens, `[n, T, h]`."""
    batches = list(zip(input_ids.split(64), attention_mask.split(64), strict=True))
    tokens = []
    for ids, mask in tqdm(batches, "embedding"):
        tokens.append(backbone(input_ids=ids, attention_mask=mask).last_hidden_state)
    return torch.cat(tokens)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--text", default="text", help="the column of texts")
    parser.add_argument("--labels", default="topics", help="the column of tags")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--max-tokens", type=int, default=64)
    parser.add_argument("--max-epochs", type=int, default=20)
    parser.add_argument("--fine-tune", action="store_true")
    args = parser.parse_args(argv)

    train = io.read(args.train, args.labels)
    test = io.read(args.test, args.labels, label_names=train.label_names)
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    backbone = AutoModel.from_pretrained(args.model)

    def inputs(data: io.Dataset) -> tuple[Tensor, Tensor]:
        """The two arguments of the encoder's `forward`, for all rows."""
        texts = data.X[args.text].fillna("").tolist()
        encoded = tokenizer(
            texts, return_tensors="pt", truncation=True, padding=True, max_length=args.max_tokens
        )
        ids = encoded["input_ids"]
        mask = encoded["attention_mask"]
        if args.fine_tune:
            return ids, mask
        return embed(backbone, ids, mask), mask

    torch.manual_seed(0)
    queries = LabelQueries(backbone.config.hidden_size, len(train.label_names), channels=64)
    if args.fine_tune:
        encoder = TextEncoder(backbone, queries)
        learning_rate = 1e-4
    else:
        encoder = queries
        learning_rate = 3e-3
    classifier = RGMPClassifier(
        encoder=encoder, learning_rate=learning_rate, max_epochs=args.max_epochs, random_state=0
    )
    classifier.fit(inputs(train), train.y, label_names=train.label_names)

    X = inputs(test)
    for name, value in classifier.evaluate(X, test.y).items():
        print(f"{name:<25}{value:.3f}")
    print(f"\n{test.X[args.text].iloc[0][:100]}")
    print("true:", ", ".join(np.array(train.label_names)[test.y[0] == 1]))
    first_row = tuple(part[:1] for part in X)
    print(classifier.explain(first_row, top_k=3))


if __name__ == "__main__":
    main()
