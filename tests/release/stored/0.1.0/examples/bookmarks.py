"""The paper's showcase, tag suggestion on Bookmarks, from the public building blocks.

The first run downloads 73 MB. An epoch takes a few minutes on two CPU cores.
"""

import argparse
import sys

import torch

from torch_rgmp import RGMP, LabelGraph, datasets, metrics
from torch_rgmp.estimators import DecisionRules
from torch_rgmp.nn import LabelTransformer
from torch_rgmp.training import TrainConfig, predict_proba, train


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--dataset", choices=["bookmarks", "bibtex"], default="bookmarks")
    source.add_argument("--synthetic", action="store_true", help="made-up data of the same shape")
    parser.add_argument("--rows", type=int, default=87_856, help="with --synthetic")
    parser.add_argument("--max-epochs", type=int, default=50)
    args = parser.parse_args(argv)

    if args.synthetic:
        print("SYNTHETIC data of Bookmarks' shape: these figures say nothing about the real set.")
        data = datasets.make_bookmarks_like(args.rows)
    else:
        try:
            data = datasets.load_dataset(args.dataset)
        except OSError as error:
            sys.exit(f"{error}\nOr pass --synthetic to run on made-up data.")

    graph = LabelGraph.from_labels(data.train.y, (5, 95), label_names=data.label_names)
    pulls, pushes = graph.edge_type.bincount(minlength=2).tolist()
    print(f"{graph.num_nodes} labels, {pulls:,} pull edges, {pushes:,} push edges")

    torch.manual_seed(0)
    model = RGMP(LabelTransformer(data.train.X.shape[1], graph.num_nodes), graph)
    # Start each label at its log-odds, so that the first epochs are not spent learning them.
    model.readout.bias.data = torch.tensor(data.train.y.mean(0)).logit(eps=1e-4)
    config = TrainConfig(max_epochs=args.max_epochs)
    train(model, data.train.X, data.train.y, data.val.X, data.val.y, config=config)

    rules = DecisionRules.fit(data.val.y, predict_proba(model, data.val.X), decision="threshold")
    proba = predict_proba(model, data.test.X)
    decisions = {name: rules.decide(proba, name) for name in metrics.METRICS}
    scores = metrics.evaluate(data.test.y, proba, decisions)

    published = {} if args.synthetic else datasets.PUBLISHED[args.dataset]
    print(f"\n{'test rows':<18}{'here':>7}{'paper' if published else '':>7}")
    for name, value in scores.items():
        print(
            f"{name:<18}{value:>7.3f}" + (f"{published[name]:>7.3f}" if name in published else "")
        )

    def tags(row: list[float]) -> str:
        return ", ".join(name for name, on in zip(data.label_names, row, strict=True) if on) or "-"

    for true, predicted in zip(data.test.y[:5], decisions["example_f1"][:5], strict=True):
        print(f"\ntrue:      {tags(true)}\npredicted: {tags(predicted)}")


if __name__ == "__main__":
    main()
