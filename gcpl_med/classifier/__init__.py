"""From denoising errors to calibrated, checked decisions."""
