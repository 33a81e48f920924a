"""Layers and models."""

from torch_rgmp.nn._calibration import ScoreCalibration
from torch_rgmp.nn._graph_head import GraphHead
from torch_rgmp.nn._stacked import StackedRGMP
from torch_rgmp.nn.encoders import LabelQueries, LabelTransformer, MLPEncoder
from torch_rgmp.nn.lamp import LaMP, LaMPTrace
from torch_rgmp.nn.ldm import LabelDependencyModule
from torch_rgmp.nn.losses import asymmetric_loss
from torch_rgmp.nn.rgmp import RGMP
from torch_rgmp.nn.rgmp_conv import RGMPConv

__all__ = [
    "RGMP",
    "GraphHead",
    "LaMP",
    "LaMPTrace",
    "LabelDependencyModule",
    "LabelQueries",
    "LabelTransformer",
    "MLPEncoder",
    "RGMPConv",
    "ScoreCalibration",
    "StackedRGMP",
    "asymmetric_loss",
]
