"""The severity of an alert, which rises while its condition persists and when the alert recurs."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from gazed.protocol.events import SEVERITIES, AlertRule, AlertSeverity

RECURRENCE_WINDOW_S = 60.0  # an alert that starts within this time of its previous end starts one level higher


class EscalationPolicy(NamedTuple):
    initial: AlertSeverity
    maximum: AlertSeverity
    step_s: float = math.inf  # the severity rises by one level after each such time with the condition true


DISTRACTION_POLICY = EscalationPolicy("warning", "critical", 3.0)
ESCALATION_POLICIES: dict[AlertRule, EscalationPolicy] = {
    "long_distraction": DISTRACTION_POLICY,
    "accumulated_distraction": DISTRACTION_POLICY,
    "addw": DISTRACTION_POLICY,
    "attend": DISTRACTION_POLICY,
    "phone_use": EscalationPolicy("warning", "critical", 10.0),
    "microsleep": EscalationPolicy("warning", "critical", 2.0),
    "sleep": EscalationPolicy("critical", "critical"),
    "unresponsive": EscalationPolicy("critical", "critical"),
    "perclos": EscalationPolicy("warning", "warning"),
    "drowsiness": EscalationPolicy("notice", "warning", 60.0),
    "degraded": EscalationPolicy("notice", "warning", 30.0),
}


@dataclass(slots=True)
class ActiveAlert:
    rule: AlertRule
    start_s: float
    is_recurrence: bool
    triggered_s: float = 0.0  # time since the start with the rule's condition true

    @property
    def severity(self) -> AlertSeverity:
        policy = ESCALATION_POLICIES[self.rule]
        severity_index = SEVERITIES.index(policy.initial) + self.is_recurrence + int(self.triggered_s / policy.step_s)
        return SEVERITIES[min(severity_index, SEVERITIES.index(policy.maximum))]
