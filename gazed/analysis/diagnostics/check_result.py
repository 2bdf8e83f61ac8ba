"""The result of one diagnostic check."""

from typing import Literal, NamedTuple


class CheckResult(NamedTuple):
    component: str
    status: Literal["ok", "warn", "FAIL", "skip"]
    message: str  # the observation and, for a warning or a failure, the suggested fix


def make_check_result(
    component_name: str,
    has_passed: bool,
    observation: str,
    remediation: str,
    failure_status: Literal["warn", "FAIL"] = "FAIL",
) -> CheckResult:
    if has_passed:
        return CheckResult(component_name, "ok", observation)
    return CheckResult(component_name, failure_status, f"{observation}; {remediation}")
