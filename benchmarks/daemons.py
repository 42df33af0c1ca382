"""Records Debian's node-exporter and rsyslog under a generated load on the test cluster, and replays the recording.

By default time is stretched: one second of the recording stands for 300 s of the trace.
"""

import argparse
import csv
import json
import subprocess
import sys
import time
from pathlib import Path

from agent.host.cgroups import Cgroups
from agent.kube.decoders.pods import parse_pod
from benchmarks import daemons_load
from benchmarks.daemons_load import EXPORTER_PORT, SAMPLES_A_DAY, SYSLOG_PORT
from tests.cluster.kit import Namespace, container, daemon_set
from tests.testbed import IMAGE, Cluster, NodeSpec, daemonfit_image
from tests.testbed.packages import debian_tree, library_path

NODE = "node"
LOAD_START_SECONDS = 15
TRACE_INTERVAL = 86400 // SAMPLES_A_DAY
# Scrapes, and log lines, a second.
LEVELS = {"node-exporter": (0.5, 1, 2, 4), "rsyslog": (50, 200, 600, 1500)}

# The output takes about 5,000 lines a second, like a slow backend, so a large burst queues up in memory.
RSYSLOG_CONFIG = f"""
module(load="imptcp")
module(load="mmjsonparse")
input(type="imptcp" port="{SYSLOG_PORT}")
template(name="json" type="string" string="%$!all-json%\\n")
action(type="mmjsonparse")
action(type="omfile" file="/dev/null" template="json" queue.type="LinkedList" queue.size="200000"
       queue.dequeueBatchSize="250" queue.dequeueSlowdown="50000")
"""


def programs():
    """Each daemon's unpacked package, the script that starts it, and its port."""
    exporter = debian_tree("prometheus-node-exporter", print)
    rsyslog = debian_tree("rsyslog", print, with_dependencies=True)
    modules = next(rsyslog.glob("usr/lib/*/rsyslog"))
    start_rsyslog = (
        f"cat >/tmp/rsyslog.conf <<'END'{RSYSLOG_CONFIG}END\n"
        f"LD_LIBRARY_PATH={library_path(rsyslog)} exec {rsyslog}/usr/sbin/rsyslogd"
        f" -n -iNONE -M {modules} -f /tmp/rsyslog.conf"
    )
    return {
        "node-exporter": (exporter, f"exec {exporter}/usr/bin/prometheus-node-exporter", EXPORTER_PORT),
        "rsyslog": (rsyslog, start_rsyslog, SYSLOG_PORT),
    }


def start_daemons(space):
    """One node stands for several, so each instance is a DaemonSet of its own."""
    instances = []
    for daemon, (tree, script, port) in programs().items():
        main = container(
            script,
            requests={"cpu": "100m", "memory": "64Mi"},
            image=IMAGE,
            securityContext={"runAsUser": 0},
            volumeMounts=[{"name": "package", "mountPath": str(tree), "readOnly": True}],
            startupProbe={"tcpSocket": {"port": port}, "periodSeconds": 1, "failureThreshold": 60},
        )
        volumes = [{"name": "package", "hostPath": {"path": str(tree)}}]
        for index, level in enumerate(LEVELS[daemon]):
            instances.append({"name": f"{daemon}-{index}", "daemon": daemon, "level": level})
            space.apply(daemon_set([NODE], main, name=instances[-1]["name"], volumes=volumes))
    return instances


def start_load(space, plan):
    command = ["python3", "-c", Path(daemons_load.__file__).read_text(), json.dumps(plan)]
    spec = {"containers": [container(image=IMAGE, command=command)], "nodeName": NODE, "restartPolicy": "Never"}
    metadata = {"name": "load", "labels": {"app": "load"}}
    space.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    space.pod(NODE, "load")


def record(cluster, trace, samples, period):
    space = Namespace(cluster, "default")
    instances, cgroups, readers = start_daemons(space), Cgroups(cluster.cgroup_root(NODE)), []
    for instance in instances:
        found = space.pod(NODE, instance["name"], timeout=120)
        instance["address"] = found["status"]["podIP"]
        pod = parse_pod(json.dumps(found).encode())
        readers.append(cgroups.container(pod, pod.containers[0].id))

    def read_all():
        readings = [(time.monotonic(), reader.read()) for reader in readers]
        if ended := [each["name"] for each, (_, reading) in zip(instances, readings, strict=True) if not reading]:
            sys.exit(f"{', '.join(ended)} ended during the recording")
        return readings

    began = time.monotonic() + LOAD_START_SECONDS
    start_load(space, {"instances": instances, "began": began, "samples": samples, "period": period})
    with trace.open("w", newline="", buffering=1) as file:
        rows = csv.writer(file)
        rows.writerow(("time", "workload", "node", "cpu_cores", "memory_bytes"))
        time.sleep(max(began - time.monotonic(), 0))
        before = read_all()
        for sample in range(samples):
            time.sleep(max(began + (sample + 1) * period - time.monotonic(), 0))
            after = read_all()
            for instance, (start, old), (end, new) in zip(instances, before, after, strict=True):
                cores = (new.cpu_seconds - old.cpu_seconds) / (end - start)
                names = (instance["daemon"], instance["name"])
                rows.writerow((sample * TRACE_INTERVAL, *names, f"{cores:.6f}", new.memory.working_set))
            before = after
            if sample % 60 == 0 and space.pod(NODE, "load", ready=False)["status"]["phase"] == "Failed":
                sys.exit(f"the load failed:\n{space.kubectl('logs', 'load').stdout}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trace", type=Path, default=Path("build/daemons.csv"), help="the recording (%(default)s)")
    parser.add_argument("--samples", type=int, default=960, help=f"{SAMPLES_A_DAY} make a day (%(default)s)")
    parser.add_argument("--real-time", action="store_true", help=f"take {TRACE_INTERVAL} s over each sample")
    args = parser.parse_args()
    period = TRACE_INTERVAL if args.real_time else 1
    args.trace.parent.mkdir(parents=True, exist_ok=True)
    with Cluster([NodeSpec(NODE)], progress=print) as cluster:
        cluster.load_image(daemonfit_image())
        print(f"recording for {args.samples * period / 60:.0f} minutes; {period} s stands for {TRACE_INTERVAL} s")
        record(cluster, args.trace, args.samples, period)
    sys.exit(subprocess.call([Path(sys.executable).with_name("daemonfit"), "replay", args.trace]))


if __name__ == "__main__":
    main()
