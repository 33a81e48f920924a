"""Side effects of drugs (SIDER): a PyG GIN over molecules, with and without the label graph.

Needs rdkit (the `molecules` extra). PyG downloads the data, unless ROOT/sider/raw/sider.csv exists.
"""

import argparse

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import nn
from torch_geometric.data import Batch
from torch_geometric.datasets import MoleculeNet
from torch_geometric.nn import GIN, global_add_pool, global_mean_pool
from torch_geometric.utils.smiles import x_map

from torch_rgmp import RGMPClassifier


class MoleculeEncoder(nn.Module):
    """A batch of molecules to one vector each."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.atoms = nn.ModuleList(nn.Embedding(len(values), width) for values in x_map.values())
        self.gin = GIN(width, width, num_layers=3, dropout=0.1, norm="batch_norm")
        self.norm = nn.BatchNorm1d(2 * width)

    def forward(self, molecules: Batch) -> torch.Tensor:
        x = sum(embed(molecules.x[:, column]) for column, embed in enumerate(self.atoms))
        x = self.gin(x, molecules.edge_index).relu()
        total = global_add_pool(x, molecules.batch)
        mean = global_mean_pool(x, molecules.batch)
        return self.norm(torch.cat([total.log1p(), mean], dim=1))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", default="molecules", help="where PyG keeps the data")
    parser.add_argument("--max-epochs", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)

    dataset = MoleculeNet(args.root, "SIDER")
    order = np.random.default_rng(args.seed).permutation(len(dataset))
    molecules = [dataset[index] for index in order.tolist()]
    y = torch.cat([molecule.y for molecule in molecules]).numpy()
    cut = len(molecules) * 9 // 10  # the last tenth is for testing
    mixed = y[cut:].min(0) < y[cut:].max(0)  # ROC-AUC needs both classes

    for title, layers in [("without the LDM", 0), ("with the LDM", 2)]:
        torch.manual_seed(args.seed)
        classifier = RGMPClassifier(
            encoder=MoleculeEncoder(),
            num_layers=layers,
            channels=16,
            metric="hamming_accuracy",
            max_epochs=args.max_epochs,
            random_state=args.seed,
        )
        classifier.fit(molecules[:cut], y[:cut])
        proba = classifier.predict_proba(molecules[cut:])
        print(f"test ROC-AUC {title}: {roc_auc_score(y[cut:, mixed], proba[:, mixed]):.3f}")


if __name__ == "__main__":
    main()
