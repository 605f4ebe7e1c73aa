"""`rota simulate`: the real planner and deciders on a virtual clock, with nodes that are only arithmetic."""
