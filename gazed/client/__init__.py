"""The Python client. Its only third-party imports are pyzmq and msgspec, so it starts quickly.

for sample in Client().samples():
    print(sample.hit)
"""

from gazed.client.client import Client
from gazed.client.subscription import Subscription
from gazed.protocol.jsonrpc import CallError, SilenceError

__all__ = ["CallError", "Client", "SilenceError", "Subscription"]
