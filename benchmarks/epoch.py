"""An epoch of the paper's model, against the same model in stock PyTorch; and prediction speed."""

import argparse
import os
import statistics
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from measure import race, seconds
from report import add_output_options, caption, machine, markdown, publish
from stock import PaperModel

from torch_rgmp import RGMPClassifier, datasets, metrics
from torch_rgmp.estimators import DecisionRules
from torch_rgmp.training import TrainConfig


class Stock:
    """A plain float32 loop with default Adam, dense input on the device, and the same schedule."""

    def __init__(self, data: Any, graph: Any, device: torch.device) -> None:
        torch.manual_seed(0)
        self.X = torch.from_numpy(data.train.X.toarray()).to(device)
        self.y = torch.from_numpy(data.train.y).to(device)
        self.X_val = torch.from_numpy(data.val.X.toarray()).to(device)
        self.model = PaperModel(self.X.size(1), graph).to(device)
        self.model.readout.bias.data = ((self.y.sum(0) + 0.5) / (len(self.y) + 1)).logit()
        self.optimizer = torch.optim.Adam(self.model.parameters(), 5e-4, weight_decay=1e-5)
        self.history: list[np.ndarray] = []

    def epoch(self) -> None:
        self.model.train()
        batches = torch.randperm(len(self.X), device=self.X.device).split(128)
        for step, rows in enumerate(batches):
            progress = len(self.history) + (step + 0.5) / len(batches)
            self.optimizer.param_groups[0]["lr"] = TrainConfig().rate(progress, 0)
            self.optimizer.zero_grad()
            loss = torch.nn.functional.binary_cross_entropy_with_logits(
                self.model(self.X[rows]), self.y[rows], reduction="sum"
            )
            (loss / len(rows)).backward()
            self.optimizer.step()
        self.history.append(self.predict(self.X_val))

    @torch.no_grad()
    def predict(self, X: torch.Tensor) -> np.ndarray:
        return torch.cat([self.model.eval()(part) for part in X.split(256)]).sigmoid().cpu().numpy()


def compare(title: str, data: Any, epochs: int, args: argparse.Namespace) -> list[dict[str, Any]]:
    """Both train and validate for `epochs` epochs. The first is warm-up, if there are more."""
    print(title, flush=True)
    options = {"device": args.device, "verbose": False, "random_state": 0, "patience": None}
    RGMPClassifier.paper(max_epochs=1, **options).fit(data.train.X[:160], data.train.y[:160])
    ours = RGMPClassifier.paper(max_epochs=epochs, compile=args.compile, **options)
    ours.fit(data.train.X, data.train.y, X_val=data.val.X, y_val=data.val.y)
    stock = Stock(data, ours.graph_, args.device)
    times = {
        "torch_rgmp": [record["seconds"] for record in ours.history_],
        "stock": [seconds(stock.epoch, args.device) for _ in range(epochs)],
    }
    many, one = data.val.X[:512], data.val.X[:1]
    runs = {
        "torch_rgmp many": lambda: ours.predict_proba(many),
        "stock many": lambda: stock.predict(stock.X_val[:512]),
        "torch_rgmp one": lambda: ours.predict_proba(one),
        "stock one": lambda: stock.predict(stock.X_val[:1]),
    }
    for run in runs.values():
        run()
    speed = race(runs, args.device, 0.01 if args.quick else 1.0)
    rows = []
    for name, proba in [
        ("torch_rgmp", ours.predict_proba(data.val.X)),
        ("stock", stock.history[-1]),
    ]:
        decided = DecisionRules.fit(data.val.y, proba, decision="threshold").decide(proba)
        timed = times[name][1:] or times[name]
        rows.append(
            {
                "data": title,
                "name": name,
                "rows": data.train.X.shape[0],
                "epochs": epochs,
                "epoch_s": statistics.median(timed),
                "epoch_range_s": max(timed) - min(timed),
                "val_example_f1": metrics.example_f1(data.val.y, decided),
                "rows_per_s": many.shape[0] / speed[f"{name} many"][0],
                "latency_ms": 1e3 * speed[f"{name} one"][0],
                **machine(args.device),
            }
        )
    return rows


def table(rows: pd.DataFrame) -> str:
    slowest = rows["data"].map(rows[rows["name"] == "stock"].set_index("data")["epoch_s"])
    columns = {
        "data": rows["data"] + rows["rows"].map(", {:,} rows".format),
        "model": rows["name"],
        "epoch": rows["epoch_s"].map("{:.2f} s".format),
        "speed-up": (slowest / rows["epoch_s"]).map("{:.1f}x".format),
        "validation example-F1": rows["val_example_f1"].map("{:.3f}".format)
        + rows["epochs"].map(" at epoch {}".format),
        "predicted rows/s": rows["rows_per_s"].map("{:,.0f}".format),
        "one row": rows["latency_ms"].map("{:.1f} ms".format),
    }
    return f"{markdown(pd.DataFrame(columns))}\n\n{caption(rows)}"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument(
        "--rows", type=int, default=87_856, help="of Bookmarks' shape in all; 55%% of them train"
    )
    parser.add_argument("--no-compile", dest="compile", action="store_false", help="on CUDA")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that it runs")
    add_output_options(parser)
    args = parser.parse_args(argv)
    args.compile = args.compile and args.device.type == "cuda"

    records = []
    if not args.quick and Path(os.environ.get("TORCH_RGMP_DATA", "no data"), "bibtex").is_dir():
        records += compare("Bibtex", datasets.load_bibtex(), args.epochs, args)
    shaped = datasets.make_bookmarks_like(60 if args.quick else args.rows)
    epochs = args.epochs if args.device.type == "cuda" else 1
    records += compare("synthetic, as Bookmarks", shaped, epochs, args)
    rows = pd.DataFrame(records)
    publish(f"epoch-{args.device.type}", table(rows), args)
    rows.to_csv(args.out / f"epoch-{args.device.type}.csv", index=False, float_format="%.4g")


if __name__ == "__main__":
    main()
