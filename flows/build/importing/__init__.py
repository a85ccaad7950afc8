"""Importing views that were rendered or photographed elsewhere, in place of rendering them."""
