"""The daemon's two ZeroMQ sockets: the published stream and the JSON-RPC control interface."""
