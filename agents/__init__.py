"""The node agent, and the keeper process that is the parent of its tasks.

`main` starts it, and `node` is its loop. It may import the Kafka clients, the SDK's HTTP transport, `config`,
`fs` and the schemas, but no part of the scheduler.
"""
