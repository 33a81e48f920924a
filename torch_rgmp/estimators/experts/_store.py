"""The finished experts in a checkpoint folder."""

import torch

from torch_rgmp.estimators.experts._base import Fitted, Task
from torch_rgmp.estimators.experts._registry import EXPERTS
from torch_rgmp.estimators.jobs import Job
from torch_rgmp.training.checkpoint import Checkpoint, fingerprint

# With the data, the seed and the loss, these decide what the experts learn.
_DECISIVE = ("max_epochs", "batch_size", "learning_rate")


def expert_stages() -> list[str]:
    """Regular expressions for the name of every stage that `fit_experts` reads or stores."""
    names = []
    for kind in EXPERTS.values():
        names += [f"expert {kind.name}", *kind.stages]
    return [rf"{name}( on \w+)?" for name in names]


def fingerprint_of_fit(job: Job) -> str:
    """A digest of the training rows, and of the settings that decide what the experts learn."""
    config = job.config
    given = job.settings.given
    decisive = {name: given[name] for name in _DECISIVE if name in given}
    settings = (config.seed, config.loss, config.pos_weight, decisive)
    return fingerprint(job.data.training.identity(), settings)


class Store:
    """The experts of one view, each in a file of its own. Without a folder it does nothing."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.checkpoints: dict[str, Checkpoint] = {}
        if task.job.folder is None:
            return
        run = fingerprint(fingerprint_of_fit(task.job), task.order, task.label_rows)
        for name, kind in EXPERTS.items():
            path = task.job.checkpoint(task.stage(f"expert {name}", kind.revision))
            assert path is not None
            self.checkpoints[name] = Checkpoint(path, run)

    def read(self) -> dict[str, Fitted]:
        """The stored experts. A folder of other data or settings is refused before any work."""
        found = {}
        for name, checkpoint in self.checkpoints.items():
            stored = checkpoint.read()
            if stored is not None:
                expert = EXPERTS[name].from_options(stored["options"])
                expert.load_state_dict(stored["model"])
                found[name] = Fitted(expert, stored["scores"], stored["history"])
        return found

    def write(self, fitted: Fitted) -> None:
        """Keep an expert, unless a deadline may have cut it short."""
        if not self.checkpoints or self.task.job.deadline is not None:
            return
        self.checkpoints[fitted.expert.name].write(
            options=fitted.expert.options,
            model=fitted.expert.state_dict(),
            rows=torch.from_numpy(self.task.order[: len(fitted.scores)]),
            scores=fitted.scores,
            history=fitted.history,
        )
