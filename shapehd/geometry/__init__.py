"""Coordinate frames and cameras."""
