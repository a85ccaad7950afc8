"""Parsing glTF 2.0 files, as a viewer shows their default scene."""
