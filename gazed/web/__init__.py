"""The HTTP server, request authentication, WebSocket relay and static files of gazed's web pages."""
