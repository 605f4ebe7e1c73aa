"""A cluster on this machine: the embedded broker, its secrets, and the supervision of every role."""
