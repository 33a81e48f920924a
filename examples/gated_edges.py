"""Edges that each row opens or closes by its own features, against the fixed graph, on Yeast."""

import argparse
import statistics

import torch
from torch import nn

from torch_rgmp import LabelDependencyModule, LabelGraph, metrics
from torch_rgmp.datasets import load_yeast
from torch_rgmp.training import TrainConfig, predict_proba, train

CHANNELS = 16


class Net(nn.Module):
    def __init__(self, num_features: int, graph: LabelGraph, gated: bool) -> None:
        super().__init__()
        self.encode = nn.Sequential(
            nn.BatchNorm1d(num_features),
            nn.Dropout(0.2),
            nn.Linear(num_features, graph.num_nodes * CHANNELS),
            nn.ReLU(),
            nn.Unflatten(1, (graph.num_nodes, CHANNELS)),
        )
        self.stack = LabelDependencyModule(
            CHANNELS,
            graph,
            num_layers=2,
            residual=True,
            aggr="mean",
            activations=[nn.functional.gelu, "push"],
            split_directions=False,
        )
        self.readout = nn.Linear(CHANNELS, 1)
        self.gate = nn.Linear(num_features, graph.num_edges) if gated else None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        edge_weight = None
        if self.gate is not None:
            edge_weight = 2 * self.gate(x).sigmoid()  # [B, E], which starts at about 1
        states = self.stack(self.encode(x), edge_weight)  # [B, L, d]
        return self.readout(states).squeeze(-1)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--max-epochs", type=int, default=50)
    args = parser.parse_args(argv)

    data = load_yeast(source="river")
    graph = LabelGraph.from_labels(data.train.y, percentiles=(30, 70))
    for name, gated in [("fixed graph", False), ("gated edges", True)]:
        scores = []
        for seed in range(args.seeds):
            torch.manual_seed(seed)
            model = Net(data.train.X.shape[1], graph, gated)
            config = TrainConfig(
                max_epochs=args.max_epochs,
                learning_rate=3e-3,
                monitor="loss",
                seed=seed,
                verbose=False,
            )
            train(model, data.train.X, data.train.y, data.val.X, data.val.y, config=config)
            predicted = predict_proba(model, data.test.X) > 0.5
            scores.append(metrics.example_f1(data.test.y, predicted))
        spread = f"from {min(scores):.3f} to {max(scores):.3f}"
        print(f"{name}: {statistics.mean(scores):.3f} test example-F1, {spread}")


if __name__ == "__main__":
    main()
