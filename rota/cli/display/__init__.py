"""Printing for people: tables, JSON, wording, and lines that are redrawn in place.

Users' text is escaped here. It imports no command.
"""
