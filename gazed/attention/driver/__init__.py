"""Driver monitoring: state estimation, distraction and drowsiness metrics, and alert rules."""
