"""Prints the estimate that the README shows: a synthetic cluster, in a real VictoriaMetrics."""

import sys
import tempfile
from pathlib import Path

from agent.cli.main import main
from agent.model.quantity import GI, MI
from tests.monitoring.recording import END, Recording, in_victoria_metrics

KINDS = (("m7i.xlarge", 4, 32, 70), ("m7i.4xlarge", 16, 6, 260), ("m7i.16xlarge", 64, 2, 720))
"""An instance type, its cores, its nodes, and the MiB that the log shipper uses on each."""


def cluster():
    recording = Recording("sample")
    for instance_type, cores, nodes, mebibytes in KINDS:
        for number in range(nodes):
            node = f"{cores}-{number}"
            recording.node(node, instance_type, cores)
            logs = recording.pod("logging", "fluent-bit", node, containers=["fluent-bit"])
            recording.sizes(logs, container="fluent-bit", cpu=0.2, memory=512 * MI)
            recording.sizes(logs, "limits", container="fluent-bit", memory=GI)
            recording.use(logs, mebibytes, cores=cores / 200, container="fluent-bit")
            metrics = recording.pod("monitoring", "node-exporter", node, containers=["node-exporter"])
            recording.sizes(metrics, container="node-exporter", cpu=0.1, memory=180 * MI)
            recording.use(metrics, 20 + cores / 4, cores=0.01, container="node-exporter")
    return recording


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, in_victoria_metrics(Path(folder), [cluster()]) as url:
        sys.exit(main(["estimate", "--prometheus", url, "--end", str(END), "--range", "6h", "--quiet", *sys.argv[1:]]))
