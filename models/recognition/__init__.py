"""Recognition from frozen DINOv2 features: finding objects, and predicting their shapes."""
