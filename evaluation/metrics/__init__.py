"""IoU, Chamfer distance, EMD and F-score, and their confidence intervals."""
