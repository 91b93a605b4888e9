"""The straight-through estimator and the Muon optimizer, for quantization-aware training."""

from collections.abc import Callable

import torch
from torch import Tensor

Rounding = Callable[[Tensor], Tensor]


class Latent:
    """The full-precision weights that the optimizer moves; the model sees them rounded."""

    def __init__(self, visible: Tensor, rounding: Rounding) -> None:
        self.visible = visible
        self.rounding = rounding
        self.weights = visible.detach().clone()
        # Sharing the gradient is the straight-through estimator.
        self.weights.grad = visible.grad = torch.zeros_like(visible)
        self.publish()

    def publish(self) -> None:
        self.visible.data.copy_(self.rounding(self.weights))


class Muon(torch.optim.Optimizer):
    """Orthogonalized momentum. torch's own works in bfloat16, which most CPUs emulate slowly."""

    def __init__(self, matrices: list[Tensor], rate: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": rate, "weight_decay": weight_decay})
        self.momenta = [torch.zeros_like(matrix) for matrix in matrices]

    def step(self) -> None:
        (group,) = self.param_groups
        rate, decay = group["lr"], group["weight_decay"]
        for matrix, momentum in zip(group["params"], self.momenta, strict=True):
            momentum.lerp_(matrix.grad, 0.1)
            update = orthogonalize(matrix.grad.lerp(momentum, 0.9))
            gain = max(1, matrix.shape[0] / matrix.shape[1]) ** 0.5
            matrix.mul_(1 - rate * decay).sub_(update, alpha=rate * gain)


def orthogonalize(x: Tensor) -> Tensor:
    """Push all singular values towards 1, with Muon's quintic Newton-Schulz iteration."""
    if x.shape[0] > x.shape[1]:
        return orthogonalize(x.T).T
    x = x / (x.norm() + 1e-12)
    for _ in range(4):
        gram = x @ x.T
        x = x.addmm(gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
