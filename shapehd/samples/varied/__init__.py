"""Procedural shapes as varied as a furniture shop's, on which the bundled model is trained.

They are in metres, stand on y = 0, and face -Z.
"""
