"""`rota agent --check`: what this machine would offer as a node, and whether it can run jobs. It joins nothing."""
