"""Records the operations of a loss and its gradients from torch, and replays them natively.

A torch operation on a small batch costs microseconds of dispatch and nanoseconds of arithmetic. On
a tape only the arithmetic is left, while each loss stays written once, in torch, and torch still
derives its gradients.
"""

from pyrl.tape.gradient import Gradient

__all__ = ["Gradient"]
