"""The processor's Prometheus endpoint, and the collectors of the cluster's gauges.

It may import `apps`, `journal` and `kafka`.
"""
