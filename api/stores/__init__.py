"""What a gateway keeps: the history database, resource series, log files and blobs.

All but the blobs can be rebuilt from Kafka. Of the gateway, it may import only `problems`.
"""
