"""`daemonfit estimate`, against a real Prometheus that is backfilled with a synthetic history."""

import asyncio
import json
import socket
import ssl
import subprocess
import time
from collections import defaultdict
from contextlib import suppress
from urllib.request import ProxyHandler, build_opener

import aiohttp
import pytest
from aiohttp import web

from agent.cli.main import main
from agent.coordinator.webhook.certificate import issue
from agent.model.quantity import GI, MI
from agent.replay import estimate as replay
from agent.replay.input.prometheus import client as prometheus
from agent.replay.input.prometheus import history
from agent.replay.methods.daemonfit import DaemonfitSizer
from agent.replay.methods.replayed_daemon import ReplayedDaemon
from agent.replay.methods.sizer import Requests
from tests.conftest import unavailable
from tests.kube.ports import reserved_port
from tests.monitoring.programs import prometheus_programs
from tests.testbed import Unavailable, wait_for

HOUR, SCRAPE = 3600, 60
END = 1767225600
START = END - 6 * HOUR
TOKEN = "let-me-in"
HOSTILE = '=a"b\\.[red]<i>'


class Recording:
    """What cAdvisor and kube-state-metrics of one cluster would have exported."""

    def __init__(self, cluster, without=()):
        self.cluster, self.without, self.lines = cluster, without, defaultdict(list)

    def add(self, metric, value, start=START, end=END, **labels):
        text = ",".join(f"{name}={json.dumps(label)}" for name, label in (labels | {"cluster": self.cluster}).items())
        if not any(word in metric for word in self.without):
            for at in range(start, end + 1, SCRAPE):
                self.lines[metric].append(f"{metric}{{{text}}} {value(at) if callable(value) else value} {at}\n")

    def node(self, node, instance_type, cores):
        self.add("kube_node_labels", 1, END - HOUR, node=node, label_node_kubernetes_io_instance_type=instance_type)
        for resource, amount in {"cpu": cores, "memory": cores * 4 * GI, "pods": 110}.items():
            self.add("kube_node_status_allocatable", amount, END - HOUR, node=node, resource=resource)

    def pod(self, namespace, owner, node, suffix="", kind="DaemonSet", priority="", **times):
        pod = {"namespace": namespace, "pod": f"{owner}-{node}{suffix}", **times}
        self.add("kube_pod_owner", 1, owner_kind=kind, owner_name=owner, **pod)
        self.add("kube_pod_info", 1, node=node, priority_class=priority, **pod)
        return pod

    def sizes(self, pod, kind="requests", container="main", prefix="", **amounts):
        for resource, amount in amounts.items():
            self.add(
                f"kube_pod_{prefix}container_resource_{kind}", amount, container=container, resource=resource, **pod
            )

    def use(self, pod, mebibytes, cores=0.02, cache=0, container="main", **more):
        labels = pod | {"container": container} | more

        def own(at):
            return (mebibytes(at) if callable(mebibytes) else mebibytes) * MI

        self.add("container_cpu_usage_seconds_total", lambda at: (at - START + HOUR) * cores, **labels)
        self.add("container_memory_working_set_bytes", lambda at: own(at) + cache * MI, **labels)
        self.add("container_memory_usage_bytes", lambda at: own(at) + cache * MI, **labels)
        self.add("container_memory_rss", own, **labels)
        self.add("container_memory_cache", cache * MI, **labels)
        self.add("container_memory_mapped_file", 0, **labels)

    def plain(self, namespace, owner, node, mebibytes, cache=0, **options):
        pod = self.pod(namespace, owner, node, **options)
        self.sizes(pod, cpu=0.1, memory=500 * MI)
        self.use(pod, mebibytes, cache=cache)
        return pod


def stairs(at):
    """Each edge lies within a step, since versions of Prometheus differ on whether a range holds its first instant."""
    return 100 + 50 * (max(at - START - 150, 0) // HOUR % 4)


def production():
    prod = Recording("prod")
    prod.node("a", "small", 2)
    prod.node("b", "large", 16)

    quiet = prod.plain("logging", "logs", "a", 100, cache=300)
    prod.use(quiet, 100, cache=300, job="second")
    prod.use(quiet, 5000, container="")
    prod.sizes(quiet, "limits", memory=GI)
    prod.sizes(prod.plain("logging", "logs", "b", 980), "limits", memory=GI)
    prod.plain("logging", "logs", "gone", 100, end=END - HOUR)
    prod.plain("logging", "logs-reader", "a", 3000, kind="ReplicaSet")

    prod.plain("stairs", "stairs", "a", stairs)
    prod.plain("rollout", "joined", "a", 300, suffix="-z", end=END - 600)
    prod.plain("rollout", "joined", "a", 50, suffix="-b", start=END - 900)
    prod.plain("rollout", "newborn", "a", 50, start=END - 900)
    prod.pod("rollout", "unseen", "a")

    prod.plain("floors", "critical", "a", 50, priority="system-node-critical")
    prod.sizes(prod.plain("floors", "guaranteed", "a", 50), "limits", cpu=0.1, memory=500 * MI)
    prod.use(prod.pod("floors", "best-effort", "a"), 50)

    pod = prod.plain("shapes", "three", "a", 50)
    prod.sizes(pod, container="setup", prefix="init_", memory=200 * MI)
    prod.use(pod, 150, container="setup", end=START + 120)
    prod.sizes(pod, container="proxy", prefix="init_", cpu=0.05, memory=100 * MI)
    prod.use(pod, 20, container="proxy")

    prod.sizes(prod.plain("inits", "limits-only", "a", 50), "limits", "setup", "init_", memory=500 * MI)
    pod = prod.plain("inits", "zero-request", "a", 50)
    prod.sizes(pod, "limits", "setup", "init_", memory=500 * MI)
    prod.sizes(pod, "requests", "setup", "init_", memory=0)
    pod = prod.plain("inits", "burstable", "a", 50)
    prod.sizes(pod, "limits", cpu=0.1, memory=500 * MI)
    prod.add("kube_pod_init_container_info", 1, container="setup", **pod)

    pod = prod.plain("kills", "killed", "a", 100)
    prod.sizes(pod, "limits", memory=600 * MI)
    prod.add("kube_pod_container_status_restarts_total", lambda at: int(at > END - 2 * HOUR), container="main", **pod)
    last = {"container": "main", "reason": "OOMKilled", "start": END - 2 * HOUR + SCRAPE}
    prod.add("kube_pod_container_status_last_terminated_reason", 1, **pod, **last)

    pod = prod.plain("odd", HOSTILE, "a", 100)
    prod.add("container_memory_working_set_bytes", "NaN", container="broken", **pod)
    return prod


def with_one_pod(cluster, *without):
    recording = Recording(cluster, without)
    recording.plain("logging", "logs", "a", 100, cache=300)
    return recording


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    try:
        programs = prometheus_programs()
    except Unavailable as reason:
        unavailable(reason)
    folder, lines = tmp_path_factory.mktemp("prometheus"), defaultdict(list)
    recordings = (
        production(),
        with_one_pod("minimal", "_rss", "memory_usage", "_cache", "_mapped"),
        with_one_pod("no-cadvisor", "container_cpu", "container_memory"),
        with_one_pod("no-requests", "_requests"),
    )
    for recording in recordings:
        for metric, own in recording.lines.items():
            lines[metric] += own
    (folder / "history").write_text("".join(line for own in lines.values() for line in own) + "# EOF\n")
    (folder / "prometheus.yml").write_text("{}")
    backfill = [programs / "promtool", "tsdb", "create-blocks-from", "openmetrics", "history", "data"]
    subprocess.run(backfill, cwd=folder, check=True, capture_output=True)
    address = f"127.0.0.1:{reserved_port()}"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--storage.tsdb.retention.time=100y"]

    def is_ready():
        with suppress(OSError), build_opener(ProxyHandler({})).open(f"http://{address}/-/ready", timeout=5):
            return True

    with subprocess.Popen([programs / "prometheus", f"--web.listen-address={address}", *flags], cwd=folder) as process:
        try:
            wait_for(is_ready, 60, "Prometheus")
            yield f"http://{address}"
        finally:
            process.terminate()


@pytest.fixture
def run(server, capsys, monkeypatch):
    monkeypatch.delenv(prometheus.TOKEN_VARIABLE, raising=False)

    def run(*arguments, url=server, cluster="prod"):
        selector = ["--selector", f'cluster="{cluster}"'] if cluster else []
        code = main(["estimate", "--prometheus", url, "--end", str(END), "--range", "6h", *selector, *arguments])
        return code, *capsys.readouterr()

    return run


@pytest.fixture
def estimate(run):
    def estimate(*arguments, **options):
        code, out, err = run("-o", "json", "--quiet", *arguments, **options)
        assert (code, err) == (0, "")
        return json.loads(out)

    return estimate


def failure(outcome):
    code, out, err = outcome
    assert (code, out, err.count("\n")) == (2, "", 1)
    return err


def totals(report):
    return {part["name"]: part["total"] for part in report["daemonSets"]}


def memory(figures, name):
    return figures[name]["memoryBytes"] / MI


def test_each_node_gets_its_own_size_net_of_daemonfits_requests(estimate):
    report = estimate("-n", "logging")
    [logs] = report["daemonSets"]
    small, large = logs["instanceTypes"]["small"], logs["instanceTypes"]["large"]
    assert (report["nodes"], logs["total"]["pods"], memory(logs["total"], "template")) == (2, 2, 500)
    assert (memory(small, "used"), memory(large, "used")) == (100, 980)
    assert 100 < memory(small, "applied") < 130 and 980 < memory(large, "applied") < 1200
    assert 20 <= small["applied"]["cpuMillicores"] < 30
    assert int(logs["suggestedTemplate"]["main"]["limits"]["memory"].removesuffix("Mi")) > 1024
    net = 1000 - memory(small, "applied") - memory(large, "applied") - 2 * 64 - 128
    assert memory(report["applied"], "net") == net
    assert report["estimate"]["samples"] == 2 * 72


def test_a_namespace_on_few_nodes_counts_against_every_agent(estimate):
    report = estimate("-n", "stairs")
    assert (report["nodes"], report["ownCost"]["agents"]) == (1, 2)


def test_it_ends_at_the_size_that_replay_gives(estimate):
    sizer = DaemonfitSizer(Requests(100, 500 * MI), 300)
    for at in range(START, END + 1, 300):
        size = sizer.step(at, 20, max(stairs(at), stairs(at + 300)) * MI)
    assert totals(estimate("-n", "stairs"))["stairs"]["applied"]["memoryBytes"] == size.memory_bytes


def test_successive_pods_on_a_node_share_one_history(estimate):
    report = estimate("-n", "rollout")
    joined, newborn = totals(report)["joined"], totals(report)["newborn"]
    assert (joined["pods"], joined["measuredPods"], newborn["measuredPods"]) == (1, 1, 0)
    assert 300 < memory(joined, "applied") < 400
    assert (memory(newborn, "applied"), newborn["holds"]) == (500, {"WarmingUp": 1})
    assert "Left out: 1 pod without readings from cAdvisor." in report["notes"]


def test_pods_that_a_default_policy_does_not_shrink_save_nothing(estimate):
    report = estimate("-n", "floors")
    assert memory(report["applied"], "freed") == memory(report["applied"], "added") == 0
    assert memory(report["recommended"], "freed") > 800
    assert [part["findings"][-1]["kind"] for part in report["daemonSets"]] == ["Obstacle"] * 3
    assert totals(report)["best-effort"]["holds"] == {"BestEffort": 1}


def test_a_sidecar_is_sized_and_an_init_container_keeps_its_room(estimate):
    [part] = estimate("-n", "shapes")["daemonSets"]
    assert part["suggestedTemplate"].keys() == {"main", "proxy"}
    assert memory(part["total"], "applied") < 100
    assert (memory(part["total"], "template"), memory(part["total"], "freed")) == (600, 400)


@pytest.mark.parametrize(("name", "frees"), [("limits-only", False), ("zero-request", True), ("burstable", True)])
def test_init_containers_count_as_for_the_scheduler(estimate, name, frees):
    assert bool(memory(totals(estimate("-n", "inits"))[name], "freed")) == frees


def test_a_recorded_oom_kill_raises_the_size(estimate):
    killed = totals(estimate("-n", "kills"))["killed"]
    assert (killed["kills"], memory(killed, "applied")) == (1, 600)


def test_pieces_batches_and_skipped_decisions_change_nothing(estimate, monkeypatch):
    whole = estimate()
    assert HOSTILE in totals(whole)
    monkeypatch.setattr(history, "PIECE_STEPS", 23)
    monkeypatch.setattr(replay, "BATCH_NODES", 1)
    monkeypatch.setattr(ReplayedDaemon, "_is_quiet", lambda *_: False)
    assert estimate() | {"time": ""} == whole | {"time": ""}


def test_a_long_range_shows_progress_and_says_how_much_history_there_was(run):
    code, out, err = run("-n", "logging", "--range", "3d")
    assert code == 0 and "daemonfit estimate: 1 DaemonSet on 2 nodes" in out and "only 6.1 hours of history" in out
    assert err.startswith(" 33% logging/logs") and err.splitlines()[-1].startswith("100%")


def test_the_page_plots_a_sample_of_nodes(run):
    code, out, _ = run("-n", "logging", "--max-nodes", "1", "-o", "html")
    assert code == 0 and out.count('class="dots"') == 2 and "a sample of 1 of the 2 nodes" in out


def test_optional_series_that_are_missing_are_named(estimate):
    report = estimate(cluster="minimal")
    assert memory(totals(report)["logs"], "used") == 400
    for words in ("container_memory_rss", "kube_node_labels", "kube_node_status_allocatable", "resource_limits"):
        assert any(words in note for note in report["notes"])


@pytest.mark.parametrize(
    ("cluster", "arguments", "words"),
    [
        ("no-cadvisor", [], ["container_cpu_usage_seconds_total", "container_memory_working_set_bytes", "cAdvisor"]),
        ("no-requests", [], ["kube_pod_container_resource_requests", "from kube-state-metrics"]),
        ("prod", ["--end", "2020-01-01"], ["kube_pod_owner", "2020-01-01", "--end"]),
        ("prod", ["-n", "nothing"], ["no DaemonSet pod in nothing"]),
        (None, [], ["4 clusters", "--selector 'cluster=\"prod\"'"]),
        (None, ["--selector", "cluster"], ["parse error", "check --selector"]),
        ("prod", ["--step", "1s"], ["--step must be"]),
        ("prod", ["--range", "1m"], ["--range must be"]),
        ("prod", ["--token-file", "/no/such/file"], ["--token-file: cannot read"]),
        ("prod", ["--token-file", __file__], ["must hold one bearer token"]),
        ("prod", ["--ca-file", __file__], ["holds no certificate"]),
        ("prod", ["--prometheus", "localhost:9090"], ["must be an address"]),
    ],
)
def test_an_error_names_its_cause(run, cluster, arguments, words):
    message = failure(run(*arguments, cluster=cluster))
    assert all(word in message for word in words), message


def test_a_wrong_address_is_named_without_its_password(run, server):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        message = failure(run(url=f"http://me:secret@127.0.0.1:{reserved.getsockname()[1]}"))
    assert "cannot reach http://127.0.0.1" in message and "secret" not in message
    assert "the address that /api/v1/query follows" in failure(run(url=f"{server}/elsewhere"))


class Gateway:
    """Stands before Prometheus with TLS and a token. `setbacks` are the statuses of its next answers."""

    def __init__(self, upstream):
        self.upstream, self.setbacks, self.paths = upstream, [], set()

    async def handle(self, request):
        self.paths.add(request.path)
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            return web.Response(status=401)
        if self.setbacks:
            return web.Response(status=self.setbacks.pop(), headers={"Location": "/login"})
        url = self.upstream + request.path.removeprefix("/prefix")
        async with aiohttp.request("POST", url, data=await request.post()) as answer:
            return web.Response(body=await answer.read(), status=answer.status)


@pytest.fixture
async def gateway(server, tmp_path):
    gateway, pem = Gateway(server), tmp_path / "gateway.pem"
    pem.write_bytes(issue("localhost", time.time()).pem)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    runner = web.ServerRunner(web.Server(gateway.handle))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    gateway.url, gateway.trust = f"https://localhost:{runner.addresses[0][1]}/prefix/", ("--ca-file", str(pem))
    yield gateway
    await runner.cleanup()


async def test_a_custom_ca_and_a_token_from_a_file_or_the_environment(run, gateway, tmp_path, monkeypatch):
    async def through(*arguments):
        return await asyncio.to_thread(run, "-n", "stairs", *arguments, url=gateway.url)

    (tmp_path / "token").write_text(f"{TOKEN}\n")
    token = ("--token-file", str(tmp_path / "token"))
    assert "--ca-file" in failure(await through(*token)) and not gateway.paths
    assert "refused access (HTTP 401)" in failure(await through(*gateway.trust))
    assert (await through(*gateway.trust, *token))[0] == 0
    monkeypatch.setenv(prometheus.TOKEN_VARIABLE, TOKEN)
    code, out, err = await through(*gateway.trust)
    assert code == 0 and "stairs/stairs" in out and TOKEN not in out + err


async def test_a_busy_server_is_asked_again_and_a_redirect_is_not_followed(run, gateway, monkeypatch):
    async def after(*setbacks):
        gateway.setbacks = list(setbacks)
        return await asyncio.to_thread(run, "-n", "stairs", *gateway.trust, url=gateway.url)

    monkeypatch.setenv(prometheus.TOKEN_VARIABLE, TOKEN)
    monkeypatch.setattr(prometheus, "jittered_delay", lambda *_: 0)
    assert (await after(503, 429))[0] == 0
    assert "(HTTP 503); try again later" in failure(await after(*[503] * prometheus.ATTEMPTS))
    assert "(HTTP 307)" in failure(await after(307)) and "/login" not in gateway.paths
