"""Train the paper's model on Yeast, and print its test metrics beside the paper's.

Needs no download: the data comes with the `river` package (the `examples` extra).
"""

import argparse

from torch_rgmp import RGMPClassifier
from torch_rgmp.datasets import PUBLISHED, load_yeast


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max-epochs", type=int, default=50)
    args = parser.parse_args(argv)

    data = load_yeast(source="river")
    # These two came out best on the validation rows, within the paper's grid.
    settings = {"percentiles": (30, 70), "learning_rate": 1e-3}
    classifier = RGMPClassifier.paper(**settings, max_epochs=args.max_epochs, random_state=0)
    classifier.fit(data.train.X, data.train.y, X_val=data.val.X, y_val=data.val.y)

    scores = classifier.evaluate(data.test.X, data.test.y)
    print(f"\n{'Yeast, test rows':<18}{'here':>7}{'paper':>7}")
    for name, published in PUBLISHED["yeast"].items():
        print(f"{name:<18}{scores[name]:>7.3f}{published:>7.3f}")


if __name__ == "__main__":
    main()
