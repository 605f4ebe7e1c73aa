"""The dashboard: static files that the browser runs as they are, and the routes that serve them.

The pages use only the gateway's public routes. The Python here may import `web`.
"""
