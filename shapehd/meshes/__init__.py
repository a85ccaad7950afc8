"""Finding mesh files, and loading them into the world frame."""
