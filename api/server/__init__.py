"""Starting and stopping a gateway: its port, its Starlette application and uvicorn's protocols.

It may import all of the gateway, and loads the routes by name.
"""
