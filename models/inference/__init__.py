"""From a photo or a depth map to a shape, with a trained model."""
