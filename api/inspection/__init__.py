"""`rota topics`: the state of Kafka's topics, and their records decoded for an admin.

It imports the gateway, `storage` and `web`, and only routes import it.
"""
