"""The entry point of `gazed-tools`."""

from gazed.cli.main import dispatch_command

COMMANDS = {
    "install": "install or upgrade the service on this board",
    "setup": "configure the service for the connected camera, test it and start it",
    "enable": "run the console or a bridge as a sandboxed service",
    "disable": "stop and disable such a service",
    "rollback": "return the service to the previous release",
    "uninstall": "remove the service, keeping configuration and profiles",
    "keys": "generate CURVE keys for network access",
    "measure": "calibrate a camera, LEDs and a screen, and write a rig file",
    "strobe": "check the timing of the LEDs against the exposure",
    "plan": "predict a rig's accuracy and coverage before building it",
    "train": "train the eye networks on simulated eyes",
    "train-region": "train the eye region network on simulated subjects",
    "train-appearance": "train the appearance model on simulated subjects",
    "train-faces": "train the moments head tracker's patterns on simulated subjects",
    "search": "compare network architectures by error and inference time",
    "adapt": "collect, label and fine-tune on eye images from your own camera",
}


def main() -> int:
    return dispatch_command("gazed-tools", "firmware_tools.cli", COMMANDS)
