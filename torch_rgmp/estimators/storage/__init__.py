"""What is kept on disk: the model file, and the migrations of what earlier releases stored."""

from torch_rgmp.estimators.storage._migrations.checkpoints import (
    adapted_to_folder,
    began_in_earlier_release,
    began_with_all_labels,
    earlier_stages,
    fit_or_resume,
)
from torch_rgmp.estimators.storage.model_file import FittedModel

__all__ = [
    "FittedModel",
    "adapted_to_folder",
    "began_in_earlier_release",
    "began_with_all_labels",
    "earlier_stages",
    "fit_or_resume",
]
