"""The entry point. Each benchmark is a module with `add_arguments(parser)` and `run(options)`."""

import sys

from gazed.cli.main import dispatch_command

BENCHMARKS_BY_GROUP = {
    "accuracy": {
        "thesis-experiments": "the experiments of Brousseau's thesis, on a simulated phone",
        "rig-planner": "the planner's prediction against the tracker",
        "simulated-eyes": "pupil and glint errors on held-out simulated eyes",
        "head-pose": "detection rate and pose errors of both head trackers",
        "appearance": "gaze without glints, before and after online adaptation",
        "region-daylight": "the eye region network on real eyes in daylight",
        "eye-region": "the eye region network's model card, and eye state in simulated drives",
        "appearance-ablations": "the appearance model by view and by kernel",
        "appearance-daylight": "the appearance method on real eyes in daylight",
        "cabin": "gaze and zones of uncalibrated simulated drivers",
        "simulated-trip": "false alerts and alert timing with a misaimed camera and a passenger",
    },
    "peers": {
        "eye-features": "pupil, glint and eye state detection against PuRe, ElSe and MediaPipe",
        "eye-movements": "fixation and saccade detection against REMoDNaV and I-VT",
        "frame-time": "CPU time per frame against MediaPipe and Brousseau's networks",
    },
    "speed": {
        "frame-size": "CPU time per frame by resolution and scene",
        "pixel-formats": "CPU time per frame by camera pixel format",
        "attention-time": "CPU time of the attention stage",
        "command-time": "CPU time and memory of the commands",
        "recording-time": "CPU time and memory of the commands that read a recording",
        "reader-time": "CPU time and memory of the rig, configuration and table readers",
        "client-startup": "startup time of the client commands",
        "control-time": "CPU time of each control method",
        "preview-time": "CPU time of a console preview",
        "simulator-time": "CPU time per simulated frame",
        "stream-latency": "the daemon's startup time, memory and stream latency",
    },
    "reliability": {
        "subscriber-load": "stream latency with 100 subscribers and request floods",
        "endurance": "resource usage and accuracy over a million frames",
        "integrity": "false integrity warnings in ordinary use, and the monitor's CPU time",
        "crash-recovery": "durability of acknowledged data under SIGKILL",
    },
}


def main() -> int:
    package_name = "benchmarks"
    summaries_by_name = {}
    for group_name, benchmarks in BENCHMARKS_BY_GROUP.items():
        for name, summary in benchmarks.items():
            summaries_by_name[name] = f"{group_name}: {summary}"
            if sys.argv[1:2] == [name]:
                package_name = f"benchmarks.{group_name}"
    return dispatch_command("python -m benchmarks", package_name, summaries_by_name)


if __name__ == "__main__":
    sys.exit(main())
