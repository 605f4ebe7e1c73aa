"""Readings of the host, its GPUs and each rank. `sampler.Sampler` puts them together."""
