"""Everything that talks to Kafka: the clients, the journal, the leader, the exporter and the Faust apps.

`processor` is the role that runs them. It may import the scheduler and all below it.
"""
