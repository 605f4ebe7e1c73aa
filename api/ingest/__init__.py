"""Following Kafka's topics (the journal, logs and samples) into the stores, and notifying waiting requests.

It may import `stores`.
"""
