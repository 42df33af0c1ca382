from agent.replay.methods.sizer import DelayedGrowth, Requests


class Echo:
    def step(self, time, millicores, memory_bytes):
        return Requests(millicores, memory_bytes)


def test_an_increase_is_granted_once_it_has_been_wanted_for_the_delay_and_a_decrease_at_once():
    sizer, wanted = DelayedGrowth(Echo(), 2), [5, 9, 9, 9, 3, 8, 7, 9, 9]
    granted = [sizer.step(time, cpu, 1).millicores for time, cpu in enumerate(wanted)]
    assert granted == [5, 5, 5, 9, 3, 3, 3, 7, 7]
