"""Statistics of natural images that about a hundred samples can estimate."""

from math import ceil

import numpy as np
import torch
from scipy.fft import dct
from torch import Tensor

from graphward.data.images import Images
from graphward.defenses.forensics.images.adapter import to_tensor

FREQUENCY_BANDS = {"flat": 0.0, "coarse": 0.15, "medium": 0.55, "fine": 2.0}
"""The upper limit of each band, as a fraction of a row's Nyquist frequency."""
_QUANTIZATION_VARIANCE = 1 / 255**2


def gaussian_blur(values: Tensor, sigma: float) -> Tensor:
    vertical, horizontal = (
        (-((torch.arange(side)[:, None] - torch.arange(side)) ** 2) / (2 * sigma**2))
        .clamp(min=-30)
        .softmax(dim=1)
        for side in values.shape[-2:]
    )
    return vertical @ values @ horizontal.T


def compute_total_variation(values: Tensor) -> Tensor:
    return values.diff(dim=-1).abs().mean() + values.diff(dim=-2).abs().mean()


def _compute_descriptors(images: Images) -> Tensor:
    """Return each image's pixel values and local gradient magnitudes as one vector."""
    values = to_tensor(images)
    gradients = (values.diff(dim=axis).abs().mean(dim=1) for axis in (2, 3))
    maps = [values, *((gaussian_blur(gradient, 1.0) + 0.01).log() for gradient in gradients)]
    return torch.cat([entry.flatten(1) for entry in maps], dim=1)


def estimate_trigger_presence(images: Images, clean: Images, triggered: Images) -> float:
    """Project the mean of `images` on the line from that of `clean` (0) to `triggered` (1)."""
    descriptors = _compute_descriptors(clean)
    mean, std = descriptors.mean(dim=0), descriptors.std(dim=0) + 0.05
    offset, direction = (
        (_compute_descriptors(batch).mean(dim=0) - mean) / std for batch in (images, triggered)
    )
    return float(offset @ direction / (direction @ direction + 1e-9))


def compute_color_moments(values: Tensor) -> tuple[Tensor, Tensor]:
    colors = values.transpose(0, 1).flatten(1)
    return colors.mean(dim=1), torch.atleast_2d(colors.cov()) + 4e-4 * torch.eye(len(colors))


def compute_matrix_power(symmetric: Tensor, power: float) -> Tensor:
    values, vectors = torch.linalg.eigh(symmetric)
    return (vectors * values.clamp(min=1e-8) ** power) @ vectors.T


class SpectralBasis:
    """The cosine transform of the principal colors, which nearly decorrelates clean images."""

    def __init__(self, clean: Tensor) -> None:
        height, width = clean.shape[2:]
        self._vertical, self._horizontal = (
            torch.from_numpy(dct(np.eye(side), axis=0, norm="ortho")).float()
            for side in (height, width)
        )
        self._colors = torch.linalg.eigh(compute_color_moments(clean)[1]).eigenvectors
        frequency = torch.hypot(torch.arange(height)[:, None] / height, torch.arange(width) / width)
        band = torch.bucketize(frequency, torch.tensor(list(FREQUENCY_BANDS.values())))
        self.band_masks = (band == torch.arange(len(FREQUENCY_BANDS))[:, None, None]).float()
        """Shaped (bands, height, width)."""
        spectra = self.transform(clean)
        self.mean, self.variance = spectra.mean(dim=0), spectra.var(dim=0) + _QUANTIZATION_VARIANCE

    def transform(self, values: Tensor) -> Tensor:
        coefficients = self._vertical @ values @ self._horizontal.T
        return torch.einsum("cd,...chw->...dhw", self._colors, coefficients)

    def inverse_transform(self, spectra: Tensor) -> Tensor:
        coefficients = torch.einsum("cd,...dhw->...chw", self._colors, spectra)
        return self._vertical.T @ coefficients @ self._horizontal

    def compute_amplitudes(self, spectra: Tensor) -> Tensor:
        """Return each band's root mean square contribution to a pixel, along a new last axis."""
        energy = torch.einsum("...chw,bhw->...b", spectra.square(), self.band_masks)
        return (energy / spectra.shape[-3:].numel() + 1e-12).sqrt()

    def estimate_pattern(self, spectra: Tensor, gain: float) -> tuple[Tensor, Tensor]:
        """Return the likeliest pattern added to `gain` times each image, and its standard error.

        Each coefficient is shrunk unless it, or its neighborhood, is statistically significant.
        """
        excess = spectra.mean(dim=0) - gain * self.mean
        noise_variance = gain**2 * self.variance * (1 / len(spectra) + 0.01)
        snr = excess.square() / noise_variance
        local_snr = gaussian_blur(snr.clamp(max=30), ceil(spectra.shape[-1] / 32))
        shrinkage = torch.maximum(1 - 1.3 / local_snr, 1 - 8 / snr).clamp(min=0)
        return shrinkage * excess, (shrinkage.clamp(min=0.1) * noise_variance).sqrt()
