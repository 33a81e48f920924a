"""What is kept on disk: the model file, and the migrations of what earlier releases stored."""

from torch_rgmp.estimators.storage._migrations.checkpoints import adapted_to_folder, earlier_stages
from torch_rgmp.estimators.storage.model_file import FittedModel

__all__ = ["FittedModel", "adapted_to_folder", "earlier_stages"]
