"""A latent diffusion model over a vision encoder's features, small enough for a laptop."""
