"""What every route shares: routing, the request's context, WebSockets and `/openapi.json`.

It may import `gateway` and all below it, and knows no particular route.
"""
