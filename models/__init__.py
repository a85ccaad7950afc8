"""Networks, losses, preprocessing, training and inference. It needs torch, and no server."""
