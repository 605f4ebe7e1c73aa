"""Following Kafka's topics (the journal, logs and samples) into the stores, and notifying those who wait.

It may import `stores`.
"""
