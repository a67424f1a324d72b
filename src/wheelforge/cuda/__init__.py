"""Targets, GPUs and toolkits, and the rules between them."""

from wheelforge.cuda.gpu import Gpu
from wheelforge.cuda.target import Target, parse_targets
from wheelforge.cuda.toolkit import Toolkit

__all__ = ["Gpu", "Target", "Toolkit", "parse_targets"]
