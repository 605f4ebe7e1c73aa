"""The types of every message, stored record and view.

It does no I/O, except that `event_schemas` writes the JSON Schemas when it is run. It imports nothing else of Rota.
"""
