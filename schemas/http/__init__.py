"""Bodies of the gateway's routes for files, tunnels and simulations, and the manifests that it stores as blobs.

The answers of the other routes are in `views`. It may import `base`.
"""
