"""Times MediaPipe's FaceMesh for `frame-time`, and prints the result as JSON.

usage: face_mesh.py FRAMES.npy
"""

import json
import sys
import time

import numpy as np
from mediapipe.python.solutions.face_mesh import FaceMesh

WARM_UP_FRAME_COUNT = 5


def main() -> None:
    grey_images = np.load(sys.argv[1], mmap_mode="r")
    cpu_time_s = 0.0
    detection_count = 0
    with FaceMesh(refine_landmarks=True, max_num_faces=1) as face_mesh:
        for _ in range(WARM_UP_FRAME_COUNT):
            face_mesh.process(np.dstack([grey_images[0]] * 3))
        for grey_image in grey_images:
            colour_image = np.dstack([grey_image] * 3)  # the conversion is not timed
            colour_image.flags.writeable = False  # MediaPipe copies writeable arrays
            start_s = time.process_time()
            detection_count += bool(face_mesh.process(colour_image).multi_face_landmarks)
            cpu_time_s += time.process_time() - start_s
    frame_count = len(grey_images)
    print(
        json.dumps(
            {"cpu_ms_per_frame": 1000 * cpu_time_s / frame_count, "detection_rate": detection_count / frame_count}
        )
    )


if __name__ == "__main__":
    main()
