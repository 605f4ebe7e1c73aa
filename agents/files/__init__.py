"""A node's files: shipped code, synced folders and jobs' outputs, and moving them through the gateway.

Everything here blocks, and runs on the threads of hooks and file operations. It knows nothing of the keeper.
Only `gateway_client` may import the SDK, for its HTTP transport.
"""
