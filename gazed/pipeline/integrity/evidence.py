"""Converts a noisy condition to a flag with hysteresis."""

from dataclasses import dataclass


@dataclass(slots=True)
class EvidenceAccumulator:
    """Becomes active when the net evidence reaches `threshold`, and inactive when it is back at 0."""

    threshold: float
    total: float = 0.0
    is_active: bool = False

    def add_evidence(self, increment: float) -> None:
        """Add `increment` to the net evidence. It is negative for evidence against the condition."""
        total_evidence = self.total + increment
        if total_evidence <= 0.0:
            self.total, self.is_active = 0.0, False
        elif total_evidence >= self.threshold:
            self.total, self.is_active = self.threshold, True
        else:
            self.total = total_evidence
