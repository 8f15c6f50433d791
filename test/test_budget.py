import pytest

from coreMatch_ros.config.settings import MatcherSettings
from coreMatch_ros.matching import budget

pytestmark = pytest.mark.quick


def test_the_budget_settles_on_the_most_iterations_that_fit_as_the_load_changes(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(budget.time, "perf_counter", lambda: now[0])
    planner, settings = budget.LatencyBudget(), MatcherSettings(iterations=8, latency_budget_ms=50)
    planner.step_ms = 5
    for base_ms, expected in ((22, 4), (33, 2), (60, 1), (2, 8)):
        for _ in range(20):
            iterations = planner.begin(settings)
            now[0] += (base_ms + 5 * iterations) / 1000
            planner.learn(iterations)
        assert iterations == expected
    assert planner.elapsed_ms() == pytest.approx(42) and planner.allows(7) and not planner.allows(9)
