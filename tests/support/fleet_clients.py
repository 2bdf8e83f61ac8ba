"""Helpers for the tests of the CAN and Prometheus bridges."""

from urllib.request import ProxyHandler, build_opener

import can
from prometheus_client.parser import text_string_to_metric_families

J1939_SPEED_80_KMH = "18FEF100#FF0050FFFFFFFFFF"


def parse_frame(frame_text):
    """Parse `frame_text` in the ID#DATA notation of can-utils."""
    frame_id, payload_hex = frame_text.split("#")
    return can.Message(
        arbitration_id=int(frame_id, 16), is_extended_id=len(frame_id) > 3, data=bytes.fromhex(payload_hex)
    )


def scrape_metrics(url):
    """Return the metric values at `url`, keyed by the sample name followed by its label value, if any."""
    with build_opener(ProxyHandler({})).open(url) as response:
        metric_families = text_string_to_metric_families(response.read().decode())
    return {
        " ".join([sample.name, *sample.labels.values()]): sample.value
        for metric_family in metric_families
        for sample in metric_family.samples
    }
