"""Frozen models, each in two parts: an Encoder and a Denoiser."""
