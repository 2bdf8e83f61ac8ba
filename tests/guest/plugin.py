"""The guest's pytest plugin: it loads the simulated devices, and makes gazed importable from the wheel.

It is loaded with `-p`, so that pytest on the host does not collect it.
"""

import shutil
import sys

import pytest
from guest import GPIO_SIM_DIRECTORY, SHARED_DIRECTORY, run_shell

(WHEEL_PATH,) = SHARED_DIRECTORY.glob("gazed-*.whl")
shutil.unpack_archive(WHEEL_PATH, "/opt/unpacked", "zip")
sys.path.insert(0, "/opt/unpacked")


@pytest.fixture(scope="session", autouse=True)
def simulated_devices():
    from gazed.camera.v4l2.stream import BUFFER_COUNT

    # v4l2loopback can crash the kernel if a reader requests fewer buffers than max_buffers.
    run_shell(f"""set -e
        modprobe vimc
        modprobe vivid n_devs=2 node_types=0x1,0x1 multiplanar=1,2 num_inputs=1,1 input_types=0,0 vid_cap_nr=10,11
        modprobe v4l2loopback video_nr=20 max_buffers={BUFFER_COUNT} card_label=unicam-image
        modprobe pwm_sim
        modprobe gpio-sim
        mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
        mkdir -p {GPIO_SIM_DIRECTORY}/bank0
        echo 54 > {GPIO_SIM_DIRECTORY}/bank0/num_lines
        echo pinctrl-rp1 > {GPIO_SIM_DIRECTORY}/bank0/label
        echo 1 > {GPIO_SIM_DIRECTORY}/live
        udevadm settle --timeout=600""")


def pytest_runtest_logreport(report):
    """Print a failure immediately, because the checks that depend on the failed check may block until long timeouts
    expire.
    """
    if report.failed:
        print(f"\n{report.longreprtext}\n{run_shell('journalctl --no-pager -n 30 -u gazed').stdout}", flush=True)
