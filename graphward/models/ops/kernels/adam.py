"""One step of Adam for each row of (replicas, parameters) matrices."""

import numpy as np
from numpy import ndarray

from graphward.models.ops.kernels.vectors import kernel


@kernel
def update_parameters(
    parameters: ndarray,
    gradients: ndarray,
    means: ndarray,
    squares: ndarray,
    step_counts: ndarray,
    learning_rates: ndarray,
    weight_decays: ndarray,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> None:
    """Update the first `len(gradients)` replicas in place."""
    mean_rate, square_rate = np.float32(1 - beta1), np.float32(1 - beta2)
    square_decay, offset = np.float32(beta2), np.float32(epsilon)
    for replica in range(len(gradients)):
        step_counts[replica] += 1
        step_count, decay = np.float64(step_counts[replica]), np.float32(weight_decays[replica])
        step_size = np.float32(learning_rates[replica] / (1 - beta1**step_count))
        correction = np.float32((1 - beta2**step_count) ** -0.5)
        vector, mean, square = parameters[replica], means[replica], squares[replica]
        for index in range(len(vector)):
            gradient = gradients[replica, index] + decay * vector[index]
            mean[index] += mean_rate * (gradient - mean[index])
            square[index] = square_decay * square[index] + square_rate * gradient * gradient
            vector[index] -= (
                step_size * mean[index] / (np.sqrt(square[index]) * correction + offset)
            )
