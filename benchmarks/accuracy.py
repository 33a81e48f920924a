"""Accuracy of named models on named data sets. Finished runs are kept, and never run again."""

import argparse
from functools import partial

from report import add_output_options
from studies import audit, copies, data, peers, recipe, refine, reproduce, switch, tables, text
from studies.results import Results

LAMPS = ("lamp-el", "lamp-fc", "lamp-pr")
STUDIES = (recipe, refine, text, copies, switch)
MODELS = [name for study in STUDIES for name in study.MODELS]
MODELS += [*reproduce.VARIANTS, *LAMPS, *peers.PEERS, "audit"]


def arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models",
        nargs="+",
        choices=MODELS,
        default=["default"],
        metavar="MODEL",
        help=", ".join(MODELS),
    )
    parser.add_argument(
        "--data",
        nargs="+",
        default=[],
        help="names such as yeast or bookmarks; bibtex-800 for 800 training rows; or DIR/NAME:L "
        "for NAME_data.npy, whose first L columns are labels, with NAME_{train,val,test}_idx.npy. "
        "With none, only the tables are written",
    )
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--splits", type=int, default=0, help="random splits, not the standard one")
    parser.add_argument(
        "--full-grid", action="store_true", help="try all 40 of the paper's settings, on any data"
    )
    parser.add_argument("--search-seeds", type=int, default=1, help="runs of each setting tried")
    parser.add_argument("--channels", type=int, default=128, help="of LaMP")
    parser.add_argument("--max-epochs", type=int, default=50, help="of LaMP")
    parser.add_argument("--ordered", action="store_true", help="LaMP reads the words in order")
    add_output_options(parser)
    return parser.parse_args(argv)


def run_models(
    results: Results, split: data.Data, standard: data.Data, args: argparse.Namespace
) -> None:
    """Run the chosen models on one split. The paper's settings are chosen on the `standard` one."""
    seeds = range(args.seeds)
    for study in STUDIES:
        models = [model for model in args.models if model in study.MODELS]
        study.run(results, split, models, seeds)
    for model in args.models:
        if model in reproduce.VARIANTS:
            reproduce.paper(results, split, standard, model, args)
        elif model in LAMPS:
            reproduce.lamp(results, split, model, args)
        elif model in peers.PEERS:
            for seed in seeds:
                results.run(split, model, seed, partial(peers.run, split, model, seed))
        elif model == "audit":
            for seed in seeds:
                results.run(split, model, seed, partial(audit.run, split, seed))


def main(argv: list[str] | None = None) -> None:
    args = arguments(argv)
    results = Results(args.out)
    for name in args.data:
        standard = data.load(name)
        if args.splits:
            splits = [standard.resplit(number + 1) for number in range(args.splits)]
        else:
            splits = [standard]
        for split in splits:
            run_models(results, split, standard, args)
    tables.write(results.frame(), args)


if __name__ == "__main__":
    main()
