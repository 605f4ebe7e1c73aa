"""Readings of the host, its GPUs and each rank, and the metrics that jobs report.

`sampler.Sampler` puts them together. It imports nothing else of the agent.
"""
