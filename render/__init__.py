"""Rendering meshes to views. This is the only package that imports Mitsuba."""
