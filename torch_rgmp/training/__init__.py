"""The one training loop that serves every model, and batched prediction."""

from torch_rgmp.training.config import TrainConfig
from torch_rgmp.training.loop import train
from torch_rgmp.training.predict import predict_proba

__all__ = ["TrainConfig", "predict_proba", "train"]
