"""Train the paper's model and the default one on Yeast, and print both beside the paper's figures.

Needs no download: the data comes with the `river` package (the `examples` extra).
"""

import argparse

from torch_rgmp import RGMPClassifier
from torch_rgmp.datasets import PUBLISHED, load_yeast


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max-epochs", type=int, help="for a quicker run")
    args = parser.parse_args(argv)

    data = load_yeast(source="river")
    paper = RGMPClassifier.paper(max_epochs=args.max_epochs, random_state=0)
    paper.fit(data.train.X, data.train.y, X_val=data.val.X, y_val=data.val.y)
    default = RGMPClassifier(max_epochs=args.max_epochs, random_state=0)
    default.fit(data.full_train.X, data.full_train.y)  # it cross-validates by itself

    paper_scores = paper.evaluate(data.test.X, data.test.y)
    default_scores = default.evaluate(data.test.X, data.test.y)
    print(f"\n{'Yeast, test rows':<18}{'published':>10}{'paper()':>10}{'default':>10}")
    for name, published in PUBLISHED["yeast"].items():
        print(
            f"{name:<18}{published:>10.3f}{paper_scores[name]:>10.3f}{default_scores[name]:>10.3f}"
        )


if __name__ == "__main__":
    main()
