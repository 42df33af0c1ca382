from msgspec.structs import replace

from agent.model.node import Host
from agent.model.quantity import DAY, HOUR, MI, WEEK
from agent.model.reason import Reason
from agent.model.sample import Memory, Sample
from agent.model.settings import Settings
from agent.model.size import Size
from agent.sizing.decide.choice import decide
from agent.sizing.usage.history import ContainerHistory
from tests.sizing import builders as build


def test_old_evidence_and_one_fresh_reading_shrink_nothing():
    pod = build.pod(cpu="22m", memory="1000Mi")
    record = build.watched(pod, "20m", "100Mi", until=build.NOW - WEEK)
    record.follow(successor := replace(pod, uid="new"), build.NOW)
    sample = Sample(time=build.NOW, seconds=1, cpu_millicores=20, memory=build.anonymous(20 * MI))
    record.containers["main"].observe(sample, pod.spec_sizes["main"], Host(), Settings())
    assert decide(build.situation(successor, record)).decision.reason == Reason.WARMING_UP


def test_a_climb_that_comes_back_keeps_its_limit_for_longer():
    history, now = ContainerHistory(), 0
    for kept in (HOUR, DAY, WEEK, WEEK):
        history.record_climb(400 * MI, now)
        history.record_climb(500 * MI, now)
        assert history.keeps_raised_limit(now + kept - 1)
        assert not history.keeps_raised_limit(now + kept)
        now += kept + 300


def test_inherited_kernel_memory_counts_until_the_machine_frees_it():
    history = ContainerHistory()

    def need(container, kernel, on_host):
        history.follow(container)
        memory = Memory(usage=(100 + kernel) * MI, anonymous=100 * MI, kernel=kernel * MI, reclaimable_slab=0)
        host = Host(unreclaimable_kernel_bytes=on_host * MI)
        history.observe(Sample(time=0, seconds=10, memory=memory), Size(), host, Settings())
        return history.need_bytes // MI

    assert [need("first", 400, 1000), need("second", 2, 1000), need("second", 2, 600)] == [500, 500, 102]
