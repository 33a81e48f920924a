"""The paper's showcase, tag suggestion on Bookmarks, from the public building blocks.

The first run downloads 73 MB. An epoch takes about two minutes on two CPU cores.
"""

import argparse
import sys

import numpy as np
import torch

from torch_rgmp import RGMP, LabelGraph, datasets, metrics
from torch_rgmp.estimators import DecisionRules
from torch_rgmp.nn import LabelTransformer
from torch_rgmp.training import TrainConfig, predict_proba, train


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--dataset", choices=["bookmarks", "bibtex"], default="bookmarks")
    source.add_argument("--synthetic", action="store_true", help="made-up data of the same shape")
    parser.add_argument("--rows", type=int, default=87_856, help="with --synthetic")
    parser.add_argument("--max-epochs", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", help="such as cpu or cuda:0; by default CUDA if there is one")
    backends = ["auto", "fused", "dense", "sparse", "scatter"]
    parser.add_argument("--backend", choices=backends, default="auto")
    parser.add_argument(
        "--percentiles", type=float, nargs=2, default=(5, 95), metavar=("PUSH", "PULL")
    )
    parser.add_argument("--learning-rate", "--rate", "--lr", type=float, default=1e-3)
    parser.add_argument(
        "--compile", action="store_true", help="on CUDA, also makes a step one graph"
    )
    return parser.parse_args(argv)


def load(args: argparse.Namespace) -> datasets.Benchmark:
    if args.synthetic:
        print("SYNTHETIC data of Bookmarks' shape: these figures say nothing about the real set.")
        return datasets.make_bookmarks_like(args.rows)
    try:
        return datasets.load_dataset(args.dataset)
    except OSError as error:
        sys.exit(f"{error}\nOr pass --synthetic to run on made-up data.")


def print_scores(scores: dict[str, float], published: dict[str, float]) -> None:
    header = f"\n{'test rows':<25}{'here':>7}"
    if published:
        header += f"{'paper':>7}"
    print(header)
    for name, value in scores.items():
        line = f"{name:<25}{value:>7.3f}"
        if name in published:
            line += f"{published[name]:>7.3f}"
        print(line)


def tags(row: np.ndarray, label_names: list[str]) -> str:
    return ", ".join(label_names[label] for label in np.flatnonzero(row)) or "-"


def main(argv: list[str] | None = None) -> dict[str, float]:
    args = parse(argv)
    data = load(args)

    graph = LabelGraph.from_labels(data.train.y, args.percentiles, label_names=data.label_names)
    pulls, pushes = graph.edge_type.bincount(minlength=2).tolist()
    print(f"{graph.num_nodes} labels, {pulls:,} pull edges, {pushes:,} push edges")

    torch.manual_seed(args.seed)
    encoder = LabelTransformer(data.train.X.shape[1], graph.num_nodes)
    model = RGMP(encoder, graph, backend=args.backend)
    # Start each label at its log-odds, so that the first epochs are not spent learning them.
    model.readout.bias.data = torch.tensor(data.train.y.mean(0)).logit(eps=1e-4)
    config = TrainConfig(
        max_epochs=args.max_epochs,
        learning_rate=args.learning_rate,
        seed=args.seed,
        device=args.device,
        compile=args.compile,
    )
    train(model, data.train.X, data.train.y, data.val.X, data.val.y, config=config)

    # Each metric gets its own threshold, chosen on the validation rows.
    rules = DecisionRules.fit(data.val.y, predict_proba(model, data.val.X), decision="threshold")
    proba = predict_proba(model, data.test.X)
    decisions = {name: rules.decide(proba, name) for name in metrics.METRICS}
    scores = metrics.evaluate(data.test.y, proba, decisions)

    published = {} if args.synthetic else datasets.PUBLISHED[args.dataset]
    print_scores(scores, published)
    for true, predicted in zip(data.test.y[:5], decisions["example_f1"][:5], strict=True):
        print(f"\ntrue:      {tags(true, data.label_names)}")
        print(f"predicted: {tags(predicted, data.label_names)}")
    return scores


if __name__ == "__main__":
    main()
