"""The 19 corruptions of ImageNet-C (Hendrycks and Dietterich, 2019), batched and reproducible."""

from stabletta.imaging.corruptions.pipeline import corrupt

__all__ = ["corrupt"]
