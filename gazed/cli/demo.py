"""Run the complete daemon on a simulated subject."""

import argparse
import contextlib
import math
import shlex
import shutil
import signal
import sys

from rich.live import Live

from gazed.client.options import parse_seconds
from gazed.demo.cabin import CabinDemo
from gazed.demo.display import REDRAW_RATE_HZ
from gazed.demo.kiosk import KioskDemo
from gazed.demo.kiosk_view import KioskView, PlainTextView, TerminalView
from gazed.demo.simulated_daemon import run_simulated_daemon
from gazed.examples import CABIN_RIG, KIOSK_RIG
from gazed.head.model_download import fetch_models
from gazed.head.models import has_models
from gazed.rig import load_rig

NON_INTERACTIVE_DURATIONS_S = {"kiosk": 10.0, "cabin": 32.0}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scene",
        choices=list(NON_INTERACTIVE_DURATIONS_S),
        default="kiosk",
        help="a subject in front of a screen, or a driver (default: kiosk)",
    )
    parser.add_argument(
        "--head-tracker",
        choices=["mesh", "moments"],
        default="mesh",
        help="moments requires no model download (default: mesh)",
    )
    defaults_text = " and ".join(
        f"{duration_s:g} for {scene_name}" for scene_name, duration_s in NON_INTERACTIVE_DURATIONS_S.items()
    )
    parser.add_argument(
        "--seconds",
        type=parse_seconds,
        help=f"duration, excluding the kiosk's calibration "
        f"(default: unlimited on a terminal, otherwise {defaults_text})",
    )


def run(options: argparse.Namespace) -> None:
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    is_terminal = sys.stdout.isatty()
    duration_s = options.seconds or (math.inf if is_terminal else NON_INTERACTIVE_DURATIONS_S[options.scene])
    screen = load_rig(KIOSK_RIG).surfaces[0]
    demo: KioskDemo | CabinDemo | None = None
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        live_display = None
        view: KioskView = PlainTextView()
        if is_terminal:
            live_display = stack.enter_context(Live(refresh_per_second=REDRAW_RATE_HZ, transient=True))
            view = TerminalView(live_display, screen)
        if options.head_tracker == "mesh" and not has_models():
            view.show_status("Downloading the face models (first run only)")
            fetch_models()
        view.show_status("Starting the daemon with a simulated camera")
        client, endpoint_arguments = stack.enter_context(
            run_simulated_daemon(view.show_status, "--scene", options.scene, "--head-tracker", options.head_tracker)
        )
        base_command = ["gazed"] if shutil.which("gazed") else [sys.executable, "-m", "gazed"]
        watch_command = shlex.join([*base_command, "watch", *endpoint_arguments])
        print(f"To print the stream, run in another terminal: {watch_command}", flush=True)
        if options.scene == "cabin":
            demo = CabinDemo(client, load_rig(CABIN_RIG), live_display)
        else:
            demo = KioskDemo(client, screen, view)
        demo.run(duration_s)
    if demo and (summary := demo.format_summary()):
        print(summary)
