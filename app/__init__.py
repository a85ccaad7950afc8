"""The page on which one drops a photo, and its HTTP interface."""
