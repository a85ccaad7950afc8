"""Presenting results: the HTML report, tables, figures and the preference study."""
