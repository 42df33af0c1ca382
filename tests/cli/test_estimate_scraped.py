"""`daemonfit estimate`, against a real Prometheus that scrapes and relabels as real installations do."""

import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from agent.cli.main import main
from agent.model.node import Host
from agent.model.quantity import MI
from agent.model.sample import Memory, Sample
from agent.model.settings import Settings
from agent.model.size import Size
from agent.replay import estimate as replay
from agent.sizing.usage.history import ContainerHistory
from tests.cli.estimates import caveats, failure, memory, totals
from tests.monitoring.recording import END, HOUR, START, Recording, exposition
from tests.monitoring.server import running_prometheus
from tests.testbed import wait_for

SINCE = END - 2 * HOUR
# What kube-prometheus-stack's values drop from cAdvisor by default, as far as CPU and memory go.
DROPPED_NAMES = (
    "container_cpu_(cfs_throttled_seconds_total|load_average_10s|system_seconds_total|user_seconds_total)",
    "container_memory_(mapped_file|swap)",
    "container_spec.*",
)
STACK_DEFAULTS = [
    *({"action": "drop", "source_labels": ["__name__"], "regex": names} for names in DROPPED_NAMES),
    {"action": "drop", "source_labels": ["id", "pod"], "regex": ".+;"},
]
KUBELET = {"namespace": "kube-system", "service": "kubelet", "metrics_path": "/metrics/cadvisor"}
KUBE_STATE = {"namespace": "monitoring", "pod": "ksm-7d9f", "container": "kube-state-metrics", "node": "control"}


def cgroup(anonymous=50, shared=0, active=0, inactive=0, mapped=0, slab=0, maps=0):
    """As the agent reads it on cgroup v2, from MiB."""
    usage = anonymous + shared + active + inactive + slab + maps
    parts = {"usage": usage, "anonymous": anonymous, "shared": shared, "active_file": active, "inactive_file": inactive}
    parts |= {"mapped_file": mapped, "kernel": slab + maps, "reclaimable_slab": slab}
    return Memory(**{name: amount * MI for name, amount in parts.items()})


DAEMONS = {
    "plain": cgroup(inactive=200),
    "cached": cgroup(active=300, mapped=5),
    "slab": cgroup(slab=430),
    "bpf": cgroup(maps=430),
    "tmpfs": cgroup(shared=400, inactive=30),
}


def exported(daemons=DAEMONS, node="a", without=()):
    recording = Recording("", without)
    recording.node(node, "small", 2)
    recording.add("container_memory_working_set_bytes", 2**33, SINCE, id="/")
    for name, use in daemons.items():
        pod = recording.pod("daemons", name, node, start=SINCE)
        recording.sizes(pod, cpu=0.1, memory=500 * MI)
        if name == "plain":
            recording.sizes(pod, "limits", cpu=0.5)
        series = {
            "cpu_usage_seconds_total": lambda at: (at - START) * 0.02,
            "memory_usage_bytes": use.usage,
            "memory_working_set_bytes": use.working_set,
            "memory_rss": use.anonymous,
            "memory_cache": use.file_cache + use.shared,
            "memory_mapped_file": use.mapped_file,
            "memory_total_active_file_bytes": use.active_file,
        }
        for metric, value in series.items():
            recording.add(f"container_{metric}", value, container="main", id=f"/kubepods/{name}", **pod)
    return recording


def renaming(**labels):
    copies = [{"source_labels": [usual], "target_label": actual} for usual, actual in labels.items()]
    return [*copies, {"action": "labeldrop", "regex": "|".join(labels)}]


def targets():
    """Each installation's, with a recording, the prefix of what it serves, its own labels and its job's settings."""
    stack, honoured = {"honor_labels": True, "metric_relabel_configs": STACK_DEFAULTS}, {"honor_labels": True}

    def usual(recording, cadvisor=stack, **labels):
        return [
            (recording, "kube_", KUBE_STATE | labels, honoured),
            (recording, "container_", KUBELET | labels, cadvisor),
        ]

    daemons, other = exported(), exported({"plain": cgroup(700)}, node="b")
    throttled = exported({"plain": cgroup()})
    throttled.sizes({"namespace": "daemons", "pod": "plain-a", "start": SINCE}, "limits", "side", cpu=0.02)
    throttled.use({"namespace": "daemons", "pod": "plain-a", "start": SINCE}, 10, container="side")
    renamed = honoured | {
        "metric_relabel_configs": [*STACK_DEFAULTS, *renaming(pod="pod_name", container="container_name")]
    }
    return {
        "stack": usual(daemons),
        "everything": usual(daemons, honoured),
        "older": usual(exported(without=["active_file"])),
        "throttled": usual(throttled),
        "twice": [*usual(daemons), (daemons, "kube_", KUBE_STATE | {"pod": "second-5c8b", "team": "b"}, {})],
        "pushed-aside": [(daemons, "kube_", KUBE_STATE, {}), usual(daemons, stack | {"honor_labels": False})[1]],
        "renamed": usual(daemons, renamed),
        "replicas": usual(daemons, prometheus_replica="0") + usual(daemons, prometheus_replica="1"),
        "clusters": usual(daemons, k8s_cluster_name="east") + usual(other, k8s_cluster_name="west"),
        "regions": usual(daemons, region="east") + usual(other, region="west"),
    }


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """An exporter gives its whole history at each scrape, with timestamps as cAdvisor's samples have them."""
    end, pages, jobs = int(time.time()) // 300 * 300, {}, []

    class Exporter(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.end_headers()
            self.wfile.write(pages.get(self.path, "").encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Exporter) as exporter:
        for installation, own in targets().items():
            for recording, prefix, labels, settings in own:
                path = f"/{len(jobs)}"
                pages[path] = exposition([recording], prefix, end - END, per_second=1000)
                target = {
                    "targets": [f"127.0.0.1:{exporter.server_port}"],
                    "labels": labels | {"job": prefix, "set": installation},
                }
                jobs.append({"job_name": path, "metrics_path": path, "static_configs": [target], **settings})
        threading.Thread(target=exporter.serve_forever, daemon=True).start()
        configuration = {"global": {"scrape_interval": "4s"}, "scrape_configs": jobs}
        # The head takes samples that are up to half a block old.
        blocks = "--storage.tsdb.min-block-duration=12h", "--storage.tsdb.max-block-duration=12h"
        try:
            with running_prometheus(tmp_path_factory.mktemp("prometheus"), configuration, *blocks) as prometheus:
                scraped = "max_over_time(scrape_samples_scraped[5m]) > 0"
                wait_for(lambda: len(prometheus.query(scraped)) == len(jobs), 60, "every target to be scraped")
                pages.clear()
                yield ["--prometheus", prometheus.url, "--end", str(end), "--range", "2h", "--quiet", "-o", "json"]
        finally:
            exporter.shutdown()


@pytest.fixture
def run(server, capsys):
    def run(installation, *arguments, selector=""):
        code = main(["estimate", *server, "--selector", f'set="{installation}",{selector}', *arguments])
        return code, *capsys.readouterr()

    return run


@pytest.fixture
def estimate(run):
    def estimate(*arguments, **options):
        code, out, err = run(*arguments, **options)
        assert (code, err) == (0, "")
        return json.loads(out) | {"time": ""}

    return estimate


def agents_need(use):
    history = ContainerHistory()
    history.observe(Sample(time=10, seconds=10, memory=use), Size(), Host(), Settings())
    return history.need_bytes / MI


@pytest.mark.parametrize(
    ("installation", "doubted"),
    [
        ("everything", {"slab", "bpf"}),
        ("stack", {"slab", "bpf", "cached"}),
        ("older", {"slab", "bpf", "cached", "tmpfs"}),
    ],
)
def test_it_agrees_with_the_agent_or_says_by_how_much_it_may_not(estimate, installation, doubted):
    report = estimate(installation)
    assert {name for name, said in caveats(report).items() if said} == doubted
    for name, use in DAEMONS.items():
        bounds = re.findall(r"up to (\d+)Mi too (high|low) on 1 node", " ".join(caveats(report)[name]))
        high, low = (sum(int(amount) for amount, side in bounds if side == way) for way in ("high", "low"))
        assert -low <= memory(totals(report)[name], "used") - agents_need(use) <= high, name


def test_a_caveat_names_its_cause(estimate):
    said = caveats(estimate("older"))
    assert "64Mi too high on 1 node: without container_memory_mapped_file" in said["cached"][0]
    assert "430Mi too high on 1 node: that much is kernel memory" in said["slab"][0]
    assert "without container_memory_total_active_file_bytes" in said["tmpfs"][1]
    assert "use reached the limit of 20m" in caveats(estimate("throttled"))["plain"][0]


@pytest.mark.parametrize(
    ("installation", "arguments"),
    [
        ("twice", []),
        ("replicas", []),
        ("pushed-aside", []),
        ("renamed", ["--rename-label", "pod=pod_name", "--rename-label", "cadvisor:container=container_name"]),
        ("renamed", ["--rename-label", "pod=pod_name,container=container_name", "--jobs", "2"]),
    ],
)
def test_other_ways_to_scrape_give_the_same_report(estimate, monkeypatch, installation, arguments):
    usual = estimate("stack")
    monkeypatch.setattr(replay, "SAMPLES_PER_JOB", 1 if "--jobs" in arguments else replay.SAMPLES_PER_JOB)
    assert totals(usual).keys() == DAEMONS.keys()
    assert estimate(installation, *arguments) == usual


def test_the_selector_is_in_the_servers_own_terms(estimate):
    assert estimate("pushed-aside", selector='namespace=~"monitoring|kube-system"') == estimate("stack")


def test_labels_of_other_names_call_for_a_rename(run):
    assert "--rename-label" in failure(run("renamed"))


def test_clusters_are_not_merged_in_silence(run, estimate):
    assert "holds 2 clusters; choose one, as in --selector 'k8s_cluster_name=\"west\"'" in failure(run("clusters"))
    assert estimate("clusters", selector='k8s_cluster_name="east"') == estimate("stack")
    assert any("2 values of region are counted together" in note for note in estimate("regions")["notes"])
