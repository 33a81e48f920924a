"""An epoch of the paper's model, against the same model in stock PyTorch; and prediction speed."""

import argparse
import statistics
from functools import partial
from typing import Any

import limit
import numpy as np
import pandas as pd
import torch
from graphs import data_folder
from measure import graphed, race, seconds
from report import Rows, add_output_options, caption, machine, markdown, publish, save
from stock import PaperModel

from torch_rgmp import RGMP, LabelGraph, RGMPConv, datasets, metrics
from torch_rgmp.estimators import DecisionRules
from torch_rgmp.nn import LabelTransformer
from torch_rgmp.training import TrainConfig, predict_proba
from torch_rgmp.training.data import Labelled
from torch_rgmp.training.loop import Trainer

BATCH = 128
RATE = 1e-3
TITLES = {"bibtex": "Bibtex", "synthetic": "synthetic, as Bookmarks"}


class Ours:
    """The library's model in the library's loop."""

    def __init__(self, data: Any, graph: LabelGraph, config: TrainConfig) -> None:
        self.model = initial_model(data, graph)
        train, val = Labelled.pair(data.train.X, data.train.y, data.val.X, data.val.y, None)
        self.epoch = Trainer(self.model, train, val, config).epoch

    def prepared(self, X: Any) -> Any:
        return X

    def predict(self, X: Any) -> np.ndarray:
        return predict_proba(self.model, X)


class Stock:
    """A plain loop over dense input on the device, with the same schedule, precision and compiler.

    Mixed precision comes with fused Adam, and compiling on CUDA with one graph for the whole step.
    """

    def __init__(self, data: Any, graph: LabelGraph, config: TrainConfig) -> None:
        self.config = config
        self.device = config.device
        self.epochs = 0
        self.X = self.prepared(data.train.X)
        self.X_val = self.prepared(data.val.X)
        self.y = torch.from_numpy(data.train.y).to(self.device)
        self.model = PaperModel(self.X.size(1), graph)
        self.model.take_weights(initial_model(data, graph))
        self.model.to(self.device)
        self.mixed = config.precision == "bfloat16"
        self.rate = torch.zeros((), device=self.device)
        self.optimizer = torch.optim.Adam(
            self.model.parameters(),
            self.rate,
            weight_decay=1e-5,
            fused=self.mixed or None,  # `None` leaves the choice to torch
            capturable=config.compile,
        )
        self.rows = torch.arange(BATCH, device=self.device)
        self.replay = None
        if config.compile:  # its warm-up steps are at a rate of 0
            compiled = torch.compile(self.loss, dynamic=False)
            self.replay = graphed(lambda: self.step(compiled, self.rows))

    def prepared(self, X: Any) -> torch.Tensor:
        return torch.from_numpy(X.toarray()).to(self.device)

    def loss(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed):
            logits = self.model(x)
        return torch.nn.functional.binary_cross_entropy_with_logits(
            logits.float(), y, reduction="sum"
        )

    def step(self, loss: Any, rows: torch.Tensor) -> None:
        self.optimizer.zero_grad()
        (loss(self.X[rows], self.y[rows]) / len(rows)).backward()
        self.optimizer.step()

    def epoch(self) -> None:
        self.model.train()
        batches = torch.randperm(len(self.X), device=self.device).split(BATCH)
        for step, rows in enumerate(batches):
            self.rate.fill_(self.config.rate(self.epochs + (step + 0.5) / len(batches), 0))
            if self.replay is not None and len(rows) == BATCH:
                self.rows.copy_(rows)
                self.replay()
            else:
                self.step(self.loss, rows)
        self.epochs += 1
        self.predict(self.X_val)

    @torch.no_grad()
    def predict(self, X: torch.Tensor) -> np.ndarray:
        parts = X.split(4 * BATCH if X.is_cuda else BATCH)
        return torch.cat([self.model.eval()(part) for part in parts]).sigmoid().cpu().numpy()


def initial_model(data: Any, graph: LabelGraph) -> RGMP:
    """The same weights each time: a few epochs in, F1 still depends much on where it started."""
    torch.manual_seed(0)
    model = RGMP(LabelTransformer(data.train.X.shape[1], graph.num_nodes), graph)
    rates = (data.train.y.sum(0) + 0.5) / (len(data.train) + 1)
    model.readout.bias.data = torch.tensor(rates).float().logit()
    return model


def contenders(args: argparse.Namespace) -> list[str]:
    """Each is `torch_rgmp` or `stock`, then what both get."""
    if args.device.type == "cuda":
        modes = [", bfloat16"]
        if args.compile:
            modes.insert(0, ", bfloat16, compiled")
    else:
        modes = [""]
        if cpu_has_bfloat16() and not args.quick:
            modes.append(", bfloat16")
    return [model + mode for mode in modes for model in ("torch_rgmp", "stock")]


def cpu_has_bfloat16() -> bool:
    return torch.ops.mkldnn._is_mkldnn_bf16_supported() and torch.cpu._is_avx512_bf16_supported()


def build(name: str, data: Any, graph: LabelGraph, device: torch.device) -> Ours | Stock:
    """The contender of this name."""
    config = TrainConfig(
        learning_rate=RATE,
        patience=None,
        device=device,
        precision="bfloat16" if "bfloat16" in name else "float32",
        compile="compiled" in name,
    )
    if name.startswith("stock"):
        return Stock(data, graph, config)
    return Ours(data, graph, config)


def limit_seconds(data: Any, graph: LabelGraph) -> float:
    """The time of an epoch's multiply-adds, validation included, at the processor's peak."""
    prepared = RGMPConv(1, 1).prepare(graph.edge_index, graph.edge_type, graph.num_nodes)
    rows = data.train.X.shape[0]
    forward, backward = limit.paper_model_work(prepared, data.train.X.nnz / rows)
    work = rows * (forward + backward) + data.val.X.shape[0] * forward
    hundredth = {"limit": limit.at_peak(work // 100)}
    return 100 * race(hundredth, torch.device("cpu"), work / 1e12)["limit"].median


def measure(source: str, names: list[str], args: argparse.Namespace) -> Rows:
    """They take turns to train and validate for an epoch. The first epoch is warm-up."""
    if source == "bibtex":
        data = datasets.load_bibtex()
    else:
        data = datasets.make_bookmarks_like(args.rows)
    graph = LabelGraph.from_labels(data.train.y, (5, 95))
    models = {name: build(name, data, graph, args.device) for name in names}
    times: dict[str, list[float]] = {name: [] for name in names}
    for _ in range(args.epochs):
        for name, model in models.items():
            times[name].append(seconds(model.epoch, args.device))
    least_seconds = float("nan")
    if args.device.type == "cpu":
        least_seconds = limit_seconds(data, graph)

    rows = []
    for name, model in models.items():
        timed = times[name][1:] or times[name]
        rows.append(
            {
                "data": TITLES[source],
                "name": name,
                "rows": data.train.X.shape[0],
                "epochs": args.epochs,
                "epoch_s": statistics.median(timed),
                "epoch_range_s": max(timed) - min(timed),
                "limit_s": least_seconds,
                "val_example_f1": validation_f1(model, data),
                **prediction_speed(model, data, args),
                **machine(args.device),
            }
        )
    return rows


def validation_f1(model: Ours | Stock, data: Any) -> float:
    proba = model.predict(model.prepared(data.val.X))
    decided = DecisionRules.fit(data.val.y, proba, decision="threshold").decide(proba)
    return metrics.example_f1(data.val.y, decided)


def prediction_speed(model: Ours | Stock, data: Any, args: argparse.Namespace) -> dict[str, float]:
    many = model.prepared(data.val.X[:512])
    one = model.prepared(data.val.X[:1])
    runs = {"many": partial(model.predict, many), "one": partial(model.predict, one)}
    timings = race(runs, args.device, 0.01 if args.quick else 0.5)
    return {
        "rows_per_s": many.shape[0] / timings["many"].median,
        "latency_ms": 1e3 * timings["one"].median,
    }


def write(records: Rows, args: argparse.Namespace, show: bool = False) -> None:
    rows = save(f"epoch-{args.device.type}", records, args)
    times = rows.set_index(["data", "name"])["epoch_s"]
    rivals = zip(rows["data"], rows["name"].str.replace("torch_rgmp", "stock"), strict=True)
    ratios = times.reindex(list(rivals)).to_numpy() / rows["epoch_s"]
    share_of_limit = rows["limit_s"] / rows["epoch_s"]
    f1 = rows["val_example_f1"].map("{:.3f}".format)
    columns = {
        "data": rows["data"] + rows["rows"].map(", {:,} rows".format),
        "model": rows["name"],
        "epoch": rows["epoch_s"].map("{:.2f} s".format),
        "over stock, treated alike": ratios.map("{:.1f}x".format, na_action="ignore"),
        "share of the limit": share_of_limit.map("{:.0%}".format, na_action="ignore"),
        "validation example-F1": f1 + rows["epochs"].map(" at epoch {}".format),
        "predicted rows/s": rows["rows_per_s"].map("{:,.0f}".format),
        "one row": rows["latency_ms"].map("{:.1f} ms".format),
    }
    text = f"{markdown(pd.DataFrame(columns))}\n\n{caption(rows)}"
    publish(f"epoch-{args.device.type}", text, args, show=show)


def parse(argv: list[str] | None) -> argparse.Namespace:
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
    if args.quick:
        args.rows = 30
        args.epochs = 1
    return args


def main(argv: list[str] | None = None) -> None:
    args = parse(argv)
    sources = ["synthetic"]
    if not args.quick and data_folder("bibtex") is not None:
        sources.insert(0, "bibtex")
    records = []
    for source in sources:
        records += measure(source, contenders(args), args)
        write(records, args, show=source == "synthetic")


if __name__ == "__main__":
    main()
