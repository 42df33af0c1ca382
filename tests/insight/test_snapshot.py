from agent.fleet.state import Fleet
from agent.insight import snapshot

ONLY_THE_COORDINATOR_KNOWS = {"max_daemon_share", "unplaced", "samples"}
NO_BIRTH_READS = {"entries", "claims", "saved_samples"}


def test_the_commands_give_a_fleet_every_field_that_a_birth_can_go_by(monkeypatch):
    """A new field fails here until `Snapshot.fleet` gives it, so that no forecast leaves it out unnoticed."""
    monkeypatch.setattr(snapshot, "Fleet", dict)
    given = snapshot.Snapshot(scope=snapshot.Scope(), now=0).fleet()
    assert set(Fleet.__struct_fields__) - given.keys() == ONLY_THE_COORDINATOR_KNOWS | NO_BIRTH_READS
