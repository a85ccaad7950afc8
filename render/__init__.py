"""Mesh to views. The only importer of Mitsuba."""
