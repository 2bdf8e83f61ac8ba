"""A bridge that implements the Pupil Core network API."""
