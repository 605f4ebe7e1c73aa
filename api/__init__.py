"""The gateway: HTTP, WebSocket and the dashboard."""
