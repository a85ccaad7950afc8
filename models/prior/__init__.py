"""Our shape prior: a conditional denoiser at 128^3, guided by a deformed training shape."""
