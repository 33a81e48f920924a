"""RGMPConv in a plain PyTorch loop, on Yeast."""

import torch
from torch import nn

from torch_rgmp import LabelGraph, RGMPConv, metrics
from torch_rgmp.datasets import load_yeast


class Net(nn.Module):
    def __init__(self, num_features: int, graph: LabelGraph, channels: int = 16) -> None:
        super().__init__()
        self.graph = graph
        self.encode = nn.Linear(num_features, graph.num_nodes * channels)
        self.conv = RGMPConv(channels, channels, aggr="mean")
        self.readout = nn.Linear(channels, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        states = self.encode(x).relu().view(len(x), self.graph.num_nodes, -1)  # [B, L, d]
        states = states + self.conv(states, self.graph.edge_index, self.graph.edge_type)
        return self.readout(states).squeeze(-1)  # [B, L]


def main() -> None:
    torch.manual_seed(0)
    data = load_yeast(source="river")
    X = torch.tensor(data.train.X)
    y = torch.tensor(data.train.y)
    graph = LabelGraph.from_labels(y, percentiles=(30, 70))
    model = Net(X.size(1), graph)

    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for _epoch in range(15):
        for rows in torch.randperm(len(X)).split(128):
            optimizer.zero_grad()
            loss = nn.functional.binary_cross_entropy_with_logits(model(X[rows]), y[rows])
            loss.backward()
            optimizer.step()

    with torch.no_grad():
        predicted = model(torch.tensor(data.test.X)) > 0
    print(f"test example-F1: {metrics.example_f1(data.test.y, predicted):.3f}")


if __name__ == "__main__":
    main()
