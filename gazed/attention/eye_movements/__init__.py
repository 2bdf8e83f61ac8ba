"""Online classification of gaze into fixations, saccades and smooth pursuit."""
