"""Where results came from: `rota provenance`, `rota diff`, and the seals that a gateway publishes.

It imports the gateway and its queries, and only routes import it.
"""
