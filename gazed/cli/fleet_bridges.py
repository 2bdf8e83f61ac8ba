"""`gazed bridge metrics` and `gazed bridge mqtt`."""

import argparse
import contextlib
import re
from pathlib import Path
from urllib.parse import urlsplit

from gazed.cli.long_running import make_integer_parser, require_extra, run_until_stopped
from gazed.cli.serving import parse_ip_address, parse_port
from gazed.client.options import add_connection_arguments, open_client
from gazed.errors import GazedError
from gazed.web.server import LOOPBACK_ADDRESS

SERVICE_STATE_DIRECTORY = Path("/var/lib/gazed")
DEFAULT_BROKER_PORTS = {"mqtt": 1883, "mqtts": 8883}
TOPIC_LEVEL_PATTERN = r"[A-Za-z0-9._:-]{1,64}"


def add_metrics_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(serve_protocol=_serve_metrics)
    parser.add_argument("--port", type=parse_port, default=9464, help="HTTP port (default: %(default)s)")
    parser.add_argument(
        "--listen",
        metavar="ADDRESS",
        type=parse_ip_address,
        default=LOOPBACK_ADDRESS,
        help="IP address to bind; there is no authentication (default: %(default)s)",
    )
    _add_disk_argument(parser)
    add_connection_arguments(parser)


def add_mqtt_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(serve_protocol=_serve_mqtt)
    parser.add_argument("broker", type=parse_broker_url, help="mqtts://HOST[:PORT], or mqtt://HOST[:PORT] without TLS")
    parser.add_argument("--device-id", metavar="ID", type=parse_device_id, required=True, help="unique in the fleet")
    parser.add_argument(
        "--topic-prefix", metavar="PREFIX", type=parse_topic_prefix, default="gazed", help="(default: %(default)s)"
    )
    parser.add_argument(
        "--queue", metavar="DIRECTORY", type=Path, required=True, help="stores undelivered messages; created if missing"
    )
    parser.add_argument(
        "--queue-size",
        metavar="COUNT",
        type=make_integer_parser(1, 100_000),
        default=10_000,
        help="maximum number of undelivered messages (default: %(default)s)",
    )
    _add_disk_argument(parser)
    argument_group = parser.add_argument_group("authentication")
    argument_group.add_argument(
        "--ca-file", metavar="FILE", type=Path, help="verifies the broker (default: the system's CAs)"
    )
    argument_group.add_argument("--cert-file", metavar="FILE", type=Path, help="this device's PEM certificate")
    argument_group.add_argument(
        "--key-file", metavar="FILE", type=Path, help="its private key, unless --cert-file contains it"
    )
    argument_group.add_argument("--username")
    argument_group.add_argument("--password-file", metavar="FILE", type=Path, help="its first line is the password")
    add_connection_arguments(parser)


def parse_broker_url(text: str) -> tuple[str, int, bool]:
    """Return the host, the port, and whether to use TLS."""
    with contextlib.suppress(ValueError):
        url = urlsplit(text)
        has_other_parts = url.path.strip("/") or url.query or url.fragment or "@" in url.netloc
        if url.scheme in DEFAULT_BROKER_PORTS and url.hostname and url.port != 0 and not has_other_parts:
            host = url.hostname.encode("idna").decode()  # rejects an empty or overlong label
            return host, url.port or DEFAULT_BROKER_PORTS[url.scheme], url.scheme == "mqtts"
    # The text is omitted, because it may contain a password.
    raise argparse.ArgumentTypeError("expected mqtts://HOST[:PORT] or mqtt://HOST[:PORT], without credentials")


def parse_device_id(text: str) -> str:
    if not re.fullmatch(TOPIC_LEVEL_PATTERN, text):
        raise argparse.ArgumentTypeError(f"expected 1 to 64 ASCII letters, digits or any of ._:-, got {text!r}")
    return text


def parse_topic_prefix(text: str) -> str:
    if not re.fullmatch(rf"{TOPIC_LEVEL_PATTERN}(/{TOPIC_LEVEL_PATTERN}){{0,7}}", text):
        raise argparse.ArgumentTypeError(f"expected topic levels without wildcards, such as acme/dms, got {text!r}")
    return text


def _add_disk_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--disk",
        metavar="PATH",
        type=Path,
        default=SERVICE_STATE_DIRECTORY if SERVICE_STATE_DIRECTORY.exists() else Path("/"),
        help="report the usage of this path's file system (default: %(default)s)",
    )


def _serve_metrics(options: argparse.Namespace) -> None:
    require_extra("metrics", "prometheus_client")
    from gazed.bridge.metrics import MetricsBridge

    bridge = MetricsBridge(open_client(options), options.listen, options.port, options.disk)
    run_until_stopped(bridge, bridge.url)


def _serve_mqtt(options: argparse.Namespace) -> None:
    host, port, use_tls = options.broker
    if not use_tls and (options.ca_file or options.cert_file):
        raise GazedError("--ca-file and --cert-file require an mqtts:// broker")
    if options.key_file and not options.cert_file:
        raise GazedError("--key-file requires --cert-file")
    if options.password_file and not options.username:
        raise GazedError("--password-file requires --username")
    require_extra("mqtt", "paho")
    from gazed.bridge.mqtt.bridge import MqttBridge
    from gazed.bridge.mqtt.connection import BrokerSettings

    settings = BrokerSettings(
        host=host,
        port=port,
        use_tls=use_tls,
        device_id=options.device_id,
        topic_prefix=options.topic_prefix,
        ca_file=options.ca_file,
        cert_file=options.cert_file,
        key_file=options.key_file,
        username=options.username,
        password_file=options.password_file,
    )
    bridge = MqttBridge(open_client(options), settings, options.queue, options.queue_size, options.disk)
    encryption_text = "with TLS" if use_tls else "without encryption"
    run_until_stopped(bridge, f"Publishing {bridge.connection.base_topic}/# to {host}:{port} {encryption_text}")
