"""Figures and the report, made from metrics and result files."""
