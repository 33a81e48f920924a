"""Train on Bibtex, explain a test row, and draw the pictures of the manual.

python examples/explain.py --out pictures
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from torch_rgmp import LaMPClassifier, RGMPClassifier, load
from torch_rgmp.datasets import Benchmark, load_bibtex
from torch_rgmp.explain import plot_explanation, plot_graph, plot_history, plot_lamp
from torch_rgmp.features import Features, FileLayout


def fit(classifier: RGMPClassifier | LaMPClassifier, data: Benchmark) -> None:
    """Train on all training rows. With the words' names, explanations can show them."""
    X = data.full_train.X
    words = Features(X.shape[1], file=FileLayout(feature_names=data.feature_names))
    classifier.fit(X, data.full_train.y, label_names=data.label_names, features=words)


def shrink(path: Path, name: str) -> None:
    """Store a picture with few colours, which makes its file smaller."""
    picture = Image.open(path).convert("RGB")
    if name == "graph":
        picture = picture.quantize(32, Image.Quantize.FASTOCTREE)
    else:
        picture = picture.quantize(128)
    picture.save(path, optimize=True)


def main(argv: list[str] | None = None, data: Benchmark | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(), help="the folder for the pictures")
    parser.add_argument("--model", help="a model trained on Bibtex, in place of training one")
    parser.add_argument("--row", type=int, default=23, help="the test row to explain")
    parser.add_argument("--max-epochs", type=int, help="shorten training")
    args = parser.parse_args(argv)
    args.out.mkdir(parents=True, exist_ok=True)
    data = data or load_bibtex()

    settings = {"random_state": 0}
    if args.max_epochs:
        settings["max_epochs"] = args.max_epochs
    if args.model:
        clf = load(args.model)
    else:
        clf = RGMPClassifier(**settings)
        fit(clf, data)
    lamp = LaMPClassifier(
        channels=32, heads=2, encoder_layers=0, learning_rate=5e-3, max_time=120, **settings
    )
    fit(lamp, data)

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
        shrink(path, name)


if __name__ == "__main__":
    main()
