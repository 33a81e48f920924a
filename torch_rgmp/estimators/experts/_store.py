"""The finished experts in a checkpoint folder."""

import torch

from torch_rgmp.estimators.experts import _released
from torch_rgmp.estimators.experts._base import Expert, Fitted, Task
from torch_rgmp.estimators.experts._registry import EXPERTS
from torch_rgmp.estimators.jobs import Stage
from torch_rgmp.training.checkpoint import Checkpoint, fingerprint

# With the data, the seed and the loss, these decide what the experts learn.
_DECISIVE = ("max_epochs", "batch_size", "learning_rate")


def expert_stages() -> list[str]:
    """Regular expressions for the name of every stage that `fit_experts` reads or stores."""
    own = [stage for kind in EXPERTS.values() for stage in (f"expert {kind.name}", *kind.stages)]
    return [_released.STAGE, *(rf"{stage}( on \w+)?" for stage in own)]


class Store:
    """The experts of one view. Without a folder it does nothing.

    Attributes:
        version_1_names: The experts of a version 1 checkpoint, if all of them still hold.
    """

    def __init__(self, task: Task) -> None:
        self.task = task
        self.checkpoints: dict[str, Checkpoint] = {}
        self.version_1_names: list[str] = []

    def read(self) -> dict[str, Fitted]:
        """The stored experts. A folder of other data or settings is refused before any work."""
        task, job = self.task, self.task.job
        folder, config, given = job.folder, job.config, job.settings.given
        if folder is None:
            return {}
        decisive = {name: given[name] for name in _DECISIVE if name in given}
        settings = config.seed, config.loss, config.pos_weight, decisive
        run = fingerprint(job.training.identity(), settings)
        found, outdated = ({}, []) if task.view else _released.read_experts(job, run, task.order)
        self.version_1_names = [] if outdated else list(found)
        for name, kind in EXPERTS.items():
            if name in found:
                continue
            path = job.checkpoint(self._stage(kind)) or ""
            checkpoint = Checkpoint(path, fingerprint(run, task.order, task.label_rows))
            self.checkpoints[name] = checkpoint
            if (stored := checkpoint.read()) is not None:
                expert = kind.from_options(stored["options"])
                expert.load_state_dict(stored["model"])
                found[name] = Fitted(expert, stored["scores"], stored["history"])
            elif name in outdated:
                folder.warn_redone(self._stage(kind).name, folder.path / f"{_released.STAGE}.pt")
        return found

    def write(self, fitted: Fitted) -> None:
        """Keep an expert, unless a deadline may have cut it short."""
        expert, scores, history = fitted
        if expert.name in self.checkpoints and self.task.job.deadline is None:
            self.checkpoints[expert.name].write(
                options=expert.options,
                model=expert.state_dict(),
                rows=torch.from_numpy(self.task.order[: len(scores)]),
                scores=scores,
                history=history,
            )

    def _stage(self, kind: type[Expert]) -> Stage:
        return self.task.stage(f"expert {kind.name}", kind.revision)
