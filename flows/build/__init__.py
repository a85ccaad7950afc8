"""Building the dataset: planning the work, and running it in supervised worker processes."""
