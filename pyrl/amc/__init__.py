"""AMC (He et al. 2018): prunes a trained network to a compute budget, with DDPG choosing widths."""

from pyrl.amc.environment import PruningEnv
from pyrl.amc.result import Result, load
from pyrl.amc.searching import random_search, search, uniform

__all__ = ["PruningEnv", "Result", "load", "random_search", "search", "uniform"]
