"""The parts of the ClusterSizingPolicy's CRD that are generated from the SizingPolicy's."""

import shutil

from tests.testbed.commands import run
from tests.testbed.sandbox import PROJECT

DIRECTORY = PROJECT / "daemonset"
SOURCE, GENERATED = "chart/crds/sizingpolicies.yaml", "chart/crds/clustersizingpolicies.yaml"


def test_the_generated_parts_are_up_to_date():
    current = (DIRECTORY / GENERATED).read_text()
    assert run(DIRECTORY / "share-schema.sh").stdout == current, "run: daemonset/share-schema.sh --write"


def test_a_change_reaches_the_other_crd_only_from_a_shared_part(tmp_path):
    def changed(text):
        return text.replace("maximum: 100\n", "maximum: 99\n").replace("format: date-time", "format: date")

    copy = shutil.copytree(DIRECTORY, tmp_path / "daemonset")
    (copy / SOURCE).write_text(changed((copy / SOURCE).read_text()).replace("[targetRef]", "[]"))
    run(copy / "share-schema.sh", "--write")
    before = (DIRECTORY / GENERATED).read_text()
    assert (copy / GENERATED).read_text() == changed(before) != before
