import pytest

from agent.model.quantity import MI
from agent.replay.methods import daemonfit
from agent.replay.methods.baselines import FLOORS, NO_FLOORS, Recommender, VpaSizer
from agent.replay.methods.sizer import Requests
from agent.replay.play import DEFAULT_BIRTH, Method
from agent.replay.score import Score, Tally, Use, score, unscored_seconds
from tests.replay.traces import DAY, HOUR, busy_fleet, scores, series, sizes


@pytest.mark.parametrize(("seconds", "step"), [(2 * DAY, 900), (2 * HOUR, 30)])
def test_the_cheap_gate_changes_no_size(monkeypatch: pytest.MonkeyPatch, seconds: int, step: int) -> None:
    rows = busy_fleet(seconds, step)
    gated = sizes(rows)
    monkeypatch.setattr(daemonfit.Check, "passes", lambda *_: False)
    assert sizes(rows) == gated
    assert len(set(gated)) > 6


def test_every_size_comes_from_the_agents_step(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(daemonfit.IdealPod, "step", lambda *_: None)
    assert set(sizes(busy_fleet())) == {DEFAULT_BIRTH}


def test_a_size_uses_only_earlier_samples() -> None:
    rows = busy_fleet()
    cut = len(rows) // 2
    altered = rows[:cut] + [(*row[:3], 9, 9e9) for row in rows[cut:]]
    before, after = sizes(rows), sizes(altered)
    assert before[:3] == [DEFAULT_BIRTH] * 3
    assert before[: cut + 3] == after[: cut + 3]
    assert before[cut + 3] != after[cut + 3]


def test_no_baseline_sees_a_sample_before_it_is_scored() -> None:
    rows = [row for node in "ab" for row in series(DAY, lambda t: (0.1, 9000 if t == DAY - 900 else 300), node)]
    found = {method: each.memory_shortfall for method, each in scores(rows).items()}
    assert found == dict.fromkeys(Method, 2) | {Method.ORACLE: 0}


def test_the_agents_warm_up_applies() -> None:
    found = sizes(series(2 * HOUR, lambda _: (0.02, 40), step=300))
    assert set(found[:12]) == {DEFAULT_BIRTH}
    assert set(found[12:]) == {(22, 44 * MI)}


def test_sizing_by_node_beats_one_size_on_an_uneven_fleet() -> None:
    found = scores(busy_fleet(4 * DAY))
    for measure in ("cpu_reserved", "memory_reserved"):
        oracle, own, vpa = (
            getattr(found[m], measure) for m in (Method.ORACLE, Method.DAEMONFIT, Method.VPA_PER_WORKLOAD)
        )
        assert 1 < oracle < own < 0.8 * vpa
    assert found[Method.DAEMONFIT].memory_shortfall == 0


def test_reserved_on_steady_use_is_each_methods_margin() -> None:
    found = scores(series(4 * DAY, lambda _: (0.1, 500)))
    assert {method: each.memory_reserved for method, each in found.items()} == pytest.approx(
        {
            Method.DAEMONFIT: 1.1,
            Method.VPA_PER_WORKLOAD: 628_694_953 / (500 * MI),
            Method.VPA_PER_NODE: 628_694_953 / (500 * MI),
            Method.KRR: 1.15,
            Method.STATIC: 1.15,
            Method.ORACLE: 1,
        }
    )
    assert found[Method.KRR].cpu_reserved == pytest.approx(1, abs=0.02)
    assert found[Method.ORACLE] == Score(1, 0, 1, 0, 0)


def test_krr_follows_a_rise_at_its_next_review_and_a_static_size_never_does() -> None:
    found = scores(series(5 * DAY, lambda time: (0.1, 100 if time < 2 * DAY else 300)))
    assert (found[Method.KRR].memory_shortfall, found[Method.STATIC].memory_shortfall) == (1, 3)


def test_a_repeated_row_counts_once() -> None:
    rows = busy_fleet(DAY)
    assert scores(rows + rows[100:200]) == scores(rows)


def test_scoring() -> None:
    use, tally = Use(DAY / 2), Tally()
    tally.requests = Requests(10, 100)
    for requests, day, cpu, memory in [((10, 100), 1, 10, 101), ((10, 100), 1, 11, 149), ((40, 300), 2, 9, 0)]:
        tally.add_all([Requests(*requests)], day, [cpu], [memory])
        use.add_all([cpu], [memory])
    assert score([use], [tally]) == Score(2, 1 / 3, 2, 1, 1 / 1.5)
    assert score([Use(1)], [Tally()]) == Score(None, None, None, 0, None)
    assert [unscored_seconds(days * DAY) / DAY for days in (2, 3, 3.1)] == [0.5, 0.75, 1]


@pytest.mark.parametrize(
    ("floors", "use", "days", "expected"),
    [
        (FLOORS, (100, 500 * MI), 2, (126, 628_694_953)),
        (FLOORS, (100, 500 * MI), 1100, (126, 628_694_953)),
        (FLOORS, (1, 5 * MI), 2, (25, 250 * MI)),
        (NO_FLOORS, (1, 5 * MI), 2, (11, 11_500_000)),
    ],
)
def test_vpa_on_steady_use(floors: Requests, use: tuple[int, int], days: int, expected: tuple[int, int]) -> None:
    pod = VpaSizer(DEFAULT_BIRTH, 6 * HOUR, Recommender(floors))
    found = [pod.step(time, *use) for time in range(0, days * DAY, 6 * HOUR)]
    assert (found[0], found[-1]) == (DEFAULT_BIRTH, expected)


def test_vpa_gives_a_late_pod_the_workloads_recommendation() -> None:
    shared = Recommender()
    VpaSizer(DEFAULT_BIRTH, 60, shared).step(0, 100, 500 * MI)
    assert VpaSizer(DEFAULT_BIRTH, 60, shared).step(60, 1, 1) == (126, 628_694_953)
