"""What `record_0_1_0.py` runs with a release, and the tests run again with today's code."""

from pathlib import Path

import torch

from torch_rgmp import RGMP, LabelGraph, LaMP, LaMPClassifier, RGMPClassifier, RGMPConv
from torch_rgmp.nn import LabelTransformer, MLPEncoder

HERE = Path(__file__).parent
STORED = HERE / "stored"

QUIET = {"device": "cpu", "verbose": False, "random_state": 0}
SMALL = {"channels": 4, "max_epochs": 4, "batch_size": 8, "dropout": 0.0, **QUIET}
RECIPES = {
    "default": lambda **p: RGMPClassifier(channels=4, max_epochs=4, store_rows=True, **QUIET, **p),
    "paper": lambda **p: RGMPClassifier.paper(**SMALL | p),
    "encoder": lambda **p: RGMPClassifier(encoder=torch.nn.Linear(2, 4), **SMALL | p),
    "lamp": lambda **p: LaMPClassifier(num_steps=1, encoder_layers=1, **SMALL | p),
    "unseeded": lambda **p: RGMPClassifier.paper(**SMALL | {"random_state": None} | p),
}

# Each model that `rgmp fit` wrote: the file that it is then given, and its training options.
COMMANDS = {
    "table": ("table.csv", "--labels tags --tag-separator | --sample-weight weight"),
    "columns": ("columns.csv", "--labels tag_* --model paper --type code=category"),
    "arff": ("matrix.arff", "--labels a,b,c --model paper"),
    "libsvm": ("matrix.libsvm", "--one-based --model lamp"),
}


def modules():
    """Each layer and model whose state dict is stored, with arguments to call it with."""
    edges, kinds = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]]), torch.tensor([0, 0, 1, 1])
    graph = LabelGraph(edges, kinds, torch.tensor([0.6, 0.6, -0.4, -0.4]), num_nodes=3)
    x = torch.arange(24.0).sin()
    rows = x.view(12, 2)
    return {
        "conv": (RGMPConv(4, 5), (x.view(2, 3, 4), edges, kinds)),
        "paper": (RGMP(LabelTransformer(2, 3, 4), graph, 4), (rows,)),
        "lifted": (RGMP(MLPEncoder(2, 6), graph, 4, readout="label", residual=True), (rows,)),
        "lamp": (LaMP(2, 3, graph, 4, num_steps=1, encoder_layers=1), (rows,)),
    }
