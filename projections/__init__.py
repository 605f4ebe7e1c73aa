"""Pure folds of the journal and of resource samples: the live state, history, usage, gauges and public events.

`journal` has the fencing rule that says which records count. It may import `specfile` and the schemas, and does no
I/O.
"""
