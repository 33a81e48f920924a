"""Train on Bibtex, explain a test row, and draw the pictures of the manual.

python examples/explain.py --out pictures
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from torch_rgmp import LaMPClassifier, RGMPClassifier, load
from torch_rgmp.datasets import load_bibtex
from torch_rgmp.explain import plot_explanation, plot_graph, plot_history, plot_lamp
from torch_rgmp.features import Features, FileLayout


def main(argv=None, data=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(), help="the folder for the pictures")
    parser.add_argument("--model", help="a model trained on Bibtex, in place of training one")
    parser.add_argument("--row", type=int, default=23, help="the test row to explain")
    parser.add_argument("--max-epochs", type=int, help="shorten training")
    args = parser.parse_args(argv)
    args.out.mkdir(parents=True, exist_ok=True)
    data = data or load_bibtex()

    def fitted(clf):
        X, y = data.full_train.X, data.full_train.y
        words = Features(X.shape[1], file=FileLayout(feature_names=data.feature_names))
        return clf.fit(X, y, label_names=data.label_names, features=words)

    settings = {"random_state": 0} | ({"max_epochs": args.max_epochs} if args.max_epochs else {})
    clf = load(args.model) if args.model else fitted(RGMPClassifier(**settings))
    small = {"channels": 32, "heads": 2, "encoder_layers": 0, "learning_rate": 5e-3}
    lamp = fitted(LaMPClassifier(max_time=120, **small, **settings))

    row = data.test.X[[args.row]]
    true = np.array(data.label_names)[data.test.y[args.row] == 1]
    explanation = clf.explain(row)
    print(explanation)
    figures = {
        "explain": plot_explanation(explanation, true_labels=true),
        "graph": plot_graph(clf.graph_),
        "training": plot_history(lamp.history_),
        "lamp": plot_lamp(lamp.trace(row), data.label_names, data.feature_names, true_labels=true),
    }
    for name, figure in figures.items():
        path = args.out / f"{name}-{data.name}.png"
        figure.savefig(path, dpi=110)
        palette = (32, Image.Quantize.FASTOCTREE) if name == "graph" else (128,)  # a smaller file
        Image.open(path).convert("RGB").quantize(*palette).save(path, optimize=True)


if __name__ == "__main__":
    main()
