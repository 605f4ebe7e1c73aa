"""`rota simulate`: the real engine on a virtual clock, with simulated nodes.

Its workload is the cluster's own history, or a trace. It may import the rest of the scheduler, and nothing else
imports it.
"""
