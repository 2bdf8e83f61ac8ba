import cv2
import numpy as np

from tests.support.benchmark_process import run_benchmark


def test_pupil_accuracy_counts_misplaced_and_undetected_pupils_as_incorrect(tmp_path):
    dataset_directory = tmp_path / "synthetic"
    dataset_directory.mkdir()
    image = np.full((100, 100), 120, np.uint8)
    cv2.imwrite(dataset_directory / "blank.png", image)
    cv2.imwrite(dataset_directory / "eye.png", cv2.circle(image, (40, 50), 7, 20, cv2.FILLED))
    rows = ["file,pupil_x,pupil_y", "eye.png,40,50", "eye.png,43,50", "eye.png,60,50", "blank.png,40,50", "eye.png,,"]
    (dataset_directory / "labels.csv").write_text("\n".join(rows))
    process = run_benchmark("eye-features", tmp_path, "--methods", "rule")
    assert process.returncode == 0, process.stderr
    assert "synthetic: 4 images" in process.stdout
    assert process.stdout.splitlines()[-1].replace(" ", "").split("|")[1:5] == ["rule", "50.0", "25.0", "3.00"]
