"""What travels over Kafka but is not kept: commands, orders, reports, samples and logs.

Agents and servers of different releases exchange these, so tags and fields keep their names. It may import `spec`
and `base`.
"""
