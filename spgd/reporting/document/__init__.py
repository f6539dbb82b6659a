"""Turning the report's Markdown into LaTeX and HTML, so that its content is written once."""
