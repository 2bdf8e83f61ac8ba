import pytest

from benchmarks.reliability.endurance import SHORT_VISITS_PHASE, Checkpoint, find_regressions

BASELINE_RESOURCES = {"private_mb": 100, "allocated_blocks": 1000, "threads": 9, "descriptors": 30}


def make_checkpoint(error_deg=0.5, tracked_count=100, **resource_usage):
    score_sums = {"hinted frames": 100, "hinted tracked": tracked_count, "hinted error_deg": error_deg * tracked_count}
    return Checkpoint(SHORT_VISITS_PHASE, score_sums, BASELINE_RESOURCES | resource_usage)


def test_find_regressions_accepts_constant_metrics():
    assert not find_regressions(SHORT_VISITS_PHASE, [make_checkpoint()] * 10)


@pytest.mark.parametrize(
    "degradation",
    [{"error_deg": 0.6}, {"tracked_count": 97}, {"private_mb": 105}, {"threads": 10}, {"descriptors": 31}],
)
def test_find_regressions_reports_each_degraded_metric(degradation):
    checkpoints = [make_checkpoint()] * 9 + [make_checkpoint(**degradation)]
    assert len(find_regressions(SHORT_VISITS_PHASE, checkpoints)) == 1
