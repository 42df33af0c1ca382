"""`daemonfit estimate`, against a real Prometheus and a real VictoriaMetrics, each filled with a synthetic history."""

import asyncio
import json
import socket
import ssl

import aiohttp
import pytest
from aiohttp import web

from agent.cli.main import main
from agent.model.quantity import MI, round_up
from agent.replay import estimate as replay
from agent.replay.input.prometheus import client as prometheus
from agent.replay.input.prometheus import history
from agent.replay.methods.daemonfit import DaemonfitSizer, ReplayedDaemon
from agent.replay.methods.sizer import Requests
from agent.replay.processes import worker_pool
from tests.cli.connecting.peers import INTERMEDIATE, ROOT, SERVING
from tests.cli.estimates import caveats, failure, memory, totals
from tests.monitoring.recording import (
    END,
    HOSTILE,
    HOUR,
    START,
    Recording,
    in_prometheus,
    in_victoria_metrics,
    production,
    stairs,
    with_one_pod,
)

TOKEN = "let-me-in"
LONG_NAME = "a-daemon-set-whose-name-is-nearly-as-long-as-names-can-be"
QUIET = 278
"""The MiB that a pod gets if it needs 55 of its template's 500."""


def spot():
    """Four busy nodes lived for the first half of the range, and four quiet ones throughout."""
    spot, half = Recording("spot"), START + 3 * HOUR
    for number in range(4):
        spot.node(f"busy-{number}", "large", 16, end=half)
        spot.plain("logging", "logs", f"busy-{number}", 700, end=half)
        spot.plain("logging", "logs", f"quiet-{number}", 50)
    spot.plain("gpu", "driver", "busy-0", 300, end=half)
    spot.plain("old", "deleted", "busy-0", 300, end=half)
    spot.plain("old", "deleted", "quiet-0", 300, end=END - HOUR)
    spot.plain("old", "narrowed", "quiet-0", 50)
    spot.plain("old", "narrowed", "quiet-1", 900, end=half)
    return spot


def brief():
    """Most nodes leave within their warm-up, and one name serves two nodes."""
    brief = Recording("brief")
    brief.plain("logging", "logs", "lasting", 50)
    brief.plain("logging", "logs", "reused", 50, suffix="-1", end=START + HOUR)
    brief.plain("logging", "logs", "reused", 50, suffix="-2", start=END - 2 * HOUR)
    for number in range(3):
        brief.plain("logging", "logs", f"brief-{number}", 50, start=START + HOUR, end=START + HOUR + 1200)
    return brief


def long_names():
    """The pods' names come to more than VictoriaMetrics takes in a query."""
    long = Recording("long")
    for number in range(120):
        long.plain(
            "long",
            LONG_NAME,
            f"{number // 3:02}",
            50,
            suffix=f"-{number % 3}",
            start=END - 600 * (3 - number % 3),
            end=END - 600 * (2 - number % 3),
        )
    return long


def shapes():
    """Each DaemonSet uses 50Mi and 400m in its container `main`, and differs from `plain` in one way."""
    odd = Recording("odd")

    def daemon(name, node="a", sized=True, **options):
        pod = odd.pod("odd", name, node, **options)
        odd.sizes(pod, **{"cpu": 1, "memory": 500 * MI} if sized else {})
        odd.use(pod, 50, cores=0.4)
        return pod

    def beside(pod, container, listed=None, **times):
        odd.use(pod, 300, container=container, **times)
        if listed is not None:
            odd.add("kube_pod_init_container_info", 1, container=container, restart_policy=listed, **pod)

    daemon("plain", qos="Burstable")
    for name, listed in ("slow-init", ""), ("unlisted-init", None):
        pod = odd.pod("odd", name, "a")
        odd.sizes(pod, cpu=1, memory=500 * MI)
        odd.use(pod, 50, cores=0.4, start=START + HOUR)
        beside(pod, "setup", listed, end=START + HOUR)
    beside(daemon("init-again"), "setup", "", start=END - 2 * HOUR, end=END - HOUR)
    beside(daemon("debugged"), "debugger", start=START + HOUR)
    beside(daemon("briefly-debugged", containers=()), "debugger", start=END - 2 * HOUR)
    beside(daemon("unlisted", containers=()), "helper")
    beside(daemon("unsized", containers=("main", "helper")), "helper")
    daemon("unread", containers=("main", "helper"))
    beside(pod := daemon("killed-sidecar"), "proxy", "Always")
    odd.add("kube_pod_init_container_status_restarts_total", lambda at: int(at > END - HOUR), container="proxy", **pod)
    odd.add("kube_pod_init_container_status_last_terminated_reason", 1, container="proxy", reason="OOMKilled", **pod)

    odd.without = ["cpu_usage"]
    each_core, both = daemon("each-core"), daemon("each-core-and-total")
    daemon("no-cpu")
    odd.without = []
    counters = [(pod, f"cpu{core:02}", job, 0.05) for pod in (each_core, both) for core in range(8) for job in "ab"]
    for pod, cpu, job, cores in [*counters, (both, "total", "a", 0.4)]:
        labels = pod | {"container": "main", "cpu": cpu, "job": job}
        odd.add("container_cpu_usage_seconds_total", lambda at, cores=cores: (at - START + HOUR) * cores, **labels)

    daemon("pod-level", sized=False, qos="Burstable")
    daemon("pod-level-limits", qos="Guaranteed")
    odd.add("kube_pod_resource_request", 800 * MI, resource="memory", **daemon("pod-level-requests", qos="Burstable"))
    odd.add("kube_pod_resource_request", 500 * MI, resource="memory", **daemon("scheduled"))
    odd.add("kube_pod_resource_request", 620 * MI, resource="memory", **(pod := daemon("overhead")))
    odd.add("kube_pod_overhead_memory_bytes", 120 * MI, **pod)
    daemon("half-pod-level", qos="Burstable")
    daemon("half-pod-level", "b", sized=False, qos="Burstable")
    daemon("best-effort", sized=False, qos="BestEffort")
    daemon("perhaps-best-effort", sized=False)
    daemon("important", priority="high")
    daemon("uneven")
    odd.plain("odd", "uneven", "b", 50)
    return odd


@pytest.fixture(scope="module", params=[in_prometheus, in_victoria_metrics])
def server(request, tmp_path_factory):
    recordings = (
        production(),
        spot(),
        brief(),
        long_names(),
        shapes(),
        with_one_pod("minimal", "_rss", "memory_usage", "_cache", "_mapped"),
        with_one_pod("no-cadvisor", "container_cpu", "container_memory"),
        with_one_pod("no-requests", "_requests"),
    )
    with request.param(tmp_path_factory.mktemp("server"), recordings) as url:
        yield url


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


def test_each_node_gets_its_own_size_net_of_daemonfits_requests(estimate):
    report = estimate("-n", "logging")
    [logs] = report["daemonSets"]
    small, large = logs["instanceTypes"]["small"], logs["instanceTypes"]["large"]
    assert (report["nodes"], logs["total"]["pods"], memory(logs["total"], "template")) == (2, 2, 500)
    assert (memory(small, "used"), memory(large, "used")) == (100, 980)
    assert 100 < memory(small, "need") < 130 and 980 < memory(large, "applied") < 1200
    assert 20 <= small["need"]["cpuMillicores"] < 30
    for unit in "memoryBytes", "cpuMillicores":
        assert small["applied"][unit] == (small["need"][unit] + small["template"][unit]) // 2
        assert report["reserveWouldFree"][unit] == small["reserve"][unit] + large["reserve"][unit]
    assert memory(large, "reserve") == 0 and any("replayed alone" in note for note in report["notes"])
    assert int(logs["suggestedTemplate"]["main"]["limits"]["memory"].removesuffix("Mi")) > 1024
    net = 1000 - memory(small, "applied") - memory(large, "applied") - 2 * 64 - 2 * 128
    assert memory(report["applied"], "net") == net
    assert report["estimate"]["samples"] == 2 * 72


def test_a_namespace_on_few_nodes_counts_against_every_agent(estimate):
    report = estimate("-n", "stairs")
    assert (report["nodes"], report["ownCost"]["agents"]) == (1, 2)


def test_it_ends_at_the_size_that_replay_gives_and_its_reserve(estimate):
    sizer = DaemonfitSizer(Requests(100, 500 * MI), 300)
    for at in range(START, END + 1, 300):
        size = sizer.step(at, 20, max(stairs(at), stairs(at + 300)) * MI)
    assert totals(estimate("-n", "stairs"))["stairs"]["applied"]["memoryBytes"] == round_up(1.5 * size.memory_bytes, MI)


def test_successive_pods_on_a_node_share_one_history(estimate):
    report = estimate("-n", "rollout")
    joined, newborn = totals(report)["joined"], totals(report)["newborn"]
    assert (joined["pods"], joined["measuredPods"], newborn["measuredPods"]) == (1, 1, 0)
    assert 200 < memory(joined, "need") < 250 and memory(joined, "applied") == memory(joined, "recommended") < 400
    assert (memory(newborn, "applied"), newborn["holds"]) == (500, {"WarmingUp": 1})
    assert "Left out: 1 pod without readings from cAdvisor." in report["notes"]


def test_pods_that_a_default_policy_does_not_shrink_save_nothing(estimate):
    report = estimate("-n", "floors")
    assert memory(report["applied"], "freed") == memory(report["applied"], "added") == 0
    assert (
        memory(report["recommended"], "freed") + sum(memory(each, "reserve") for each in totals(report).values()) > 800
    )
    assert report["reserveWouldFree"] == {"cpuMillicores": 0, "memoryBytes": 0}
    assert [part["findings"][-1]["kind"] for part in report["daemonSets"]] == ["Obstacle"] * 3
    assert totals(report)["best-effort"]["holds"] == {"BestEffort": 1}


def test_a_sidecar_is_sized_and_an_init_container_keeps_its_room(estimate):
    [part] = estimate("-n", "shapes")["daemonSets"]
    assert part["suggestedTemplate"].keys() == {"main", "proxy"}
    total = part["total"]
    assert memory(total, "need") < 100 and memory(total, "applied") == memory(total, "recommended") < 350
    assert (memory(total, "template"), memory(total, "freed") + memory(total, "reserveWouldFree")) == (600, 400)


@pytest.mark.parametrize(("name", "frees"), [("limits-only", False), ("zero-request", True), ("burstable", True)])
def test_init_containers_count_as_for_the_scheduler(estimate, name, frees):
    # The Burstable pod requests its whole memory limit, so it frees only CPU.
    unit = "cpuMillicores" if name == "burstable" else "memoryBytes"
    assert bool(totals(estimate("-n", "inits"))[name]["freed"][unit]) == frees


def test_only_the_daemons_own_containers_count_and_its_cores_add_up(estimate):
    parts = {part["name"]: part for part in estimate(cluster="odd")["daemonSets"]}
    plain = parts["plain"]
    assert plain["total"]["used"] == {"cpuMillicores": 400, "memoryBytes": 50 * MI}
    alike = (
        "slow-init unlisted-init init-again debugged briefly-debugged each-core each-core-and-total scheduled overhead"
    )
    for name in alike.split():
        assert parts[name] | {"name": "plain", "rank": plain["rank"]} == plain, name
    for name, other in {"unlisted": "helper", "unsized": "helper", "killed-sidecar": "proxy"}.items():
        assert parts[name]["suggestedTemplate"].keys() == {"main", other}
    assert parts["killed-sidecar"]["total"]["kills"] == 1


def test_what_the_series_cannot_tell_is_said_of_that_daemon_set(estimate, run):
    report = estimate(cluster="odd")
    said = {name: " ".join(own) for name, own in caveats(report).items() if own}
    expected = {
        "unlisted": "helper counts as part of the daemon on 1 node",
        "unread": "helper cannot be sized on 1 node: it has no container_memory_working_set_bytes",
        "no-cpu": "main cannot be sized on 1 node: it has no rate of container_cpu_usage_seconds_total",
        "half-pod-level": "It is left out on 1 node",
        "perhaps-best-effort": "Without kube_pod_status_qos_class, pods with pod-level resources look the same",
        "important": "whether its priority class high lets it preempt",
        "uneven": "2 different sizes",
    }
    assert said.keys() == expected.keys() and all(words in said[name] for name, words in expected.items())
    left_out = {note.split()[0] for note in report["notes"] if "It has pod-level resources" in note}
    assert left_out == {"odd/pod-level", "odd/pod-level-limits", "odd/pod-level-requests"}
    assert "pod-level" not in totals(report) and totals(report)["half-pod-level"]["pods"] == 1
    assert not any("cAdvisor" in note for note in report["notes"])
    assert "It has pod-level resources" in failure(run("odd/pod-level", "--quiet", cluster="odd"))


def test_it_takes_daemon_sets_by_name(estimate, run):
    assert totals(estimate("rollout/joined")) == {"joined": totals(estimate("-n", "rollout"))["joined"]}
    assert totals(estimate("rollout/joined", "ds/logs")).keys() == {"joined", "logs"}
    assert "no DaemonSet named logging/joined" in failure(run("logging/joined"))
    assert "the nodes of old/deleted went on without it" in failure(run("old/deleted", cluster="spot"))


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


def test_a_quiet_node_keeps_room_for_the_spikes_of_its_batch(tmp_path, capsys, monkeypatch):
    """Nine nodes in batches of eight would leave the quiet one, which comes last, alone."""
    fleet, start = Recording("", scrape=1200), END - 96 * HOUR
    fleet.node("quiet", "quiet", 2)
    fleet.plain("logging", "logs", "quiet", 200, start=start)
    for n in range(8):
        fleet.plain("logging", "logs", str(n), lambda at, n=n: 800 if at // HOUR % 48 == 6 * n else 400, start=start)
    monkeypatch.setattr(replay, "BATCH_NODES", 8)
    with in_victoria_metrics(tmp_path, [fleet]) as url:
        main(["estimate", "--prometheus", url, "--end", str(END), "--range=4d", "--step=1h", "--quiet", "-o", "json"])
    [logs] = json.loads(capsys.readouterr().out)["daemonSets"]
    assert 440 <= memory(logs["instanceTypes"]["quiet"], "need") <= 480


def test_worker_processes_change_nothing(estimate, monkeypatch):
    alone = estimate("--jobs", "1")
    monkeypatch.setattr(replay, "SAMPLES_PER_JOB", 1)
    # A worker appends to its own copy of the list.
    played_here, play_batch = [], replay.play_batch
    monkeypatch.setattr(replay, "play_batch", lambda *given: played_here.append(given) or play_batch(*given))
    assert estimate("--jobs", "2") | {"time": ""} == alone | {"time": ""}
    assert not played_here


def test_departed_nodes_count_by_the_time_that_they_lived(estimate):
    report = estimate("-n", "logging", cluster="spot")
    [logs] = report["daemonSets"]
    assert logs["suggestedTemplate"]["main"]["requests"]["memory"] == "832Mi"
    assert (report["nodes"], report["ownCost"]["agents"], logs["instanceTypes"]["large"]["pods"]) == (8, 6, 4)
    assert memory(logs["total"], "used") == pytest.approx((2 * 700 + 4 * 50) / 6, rel=0.02)
    assert memory(logs["total"], "added") == pytest.approx(2 * (770 - 500), rel=0.04)
    assert memory(logs["total"], "freed") == memory(report, "reserveWouldFree") - 4 == 4 * (500 - QUIET)
    assert any(note.startswith("4 of the 8 nodes have gone") for note in report["notes"])


def test_prices_give_the_value_of_the_average_fleets_room(estimate, run):
    def value(net, cpu_price, memory_price):
        hourly = net["cpuMillicores"] / 1000 * cpu_price + net["memoryBytes"] / 2**30 * memory_price
        return pytest.approx(730 * hourly, abs=0.005)

    report = estimate("-n", "logging", "--cpu-price=0.04", "--memory-price=0.5", cluster="spot")
    [logs] = report["daemonSets"]
    assert memory(logs, "net") == pytest.approx(4 * (500 - QUIET) - 2 * (770 - 500), abs=24)
    for room in logs, report["recommended"], report["applied"]:
        assert room["netPerMonth"] == value(room["net"], 0.04, 0.5)
    assert logs["netPerMonth"] - report["recommended"]["netPerMonth"] == pytest.approx(
        730 * (0.16 * 0.04 + 0.625 * 0.5), abs=0.01
    ), "six agents on average, and two coordinators"
    assert report["bill"]["actsOnPerMonth"] is None
    code, out, _ = run("-n", "logging", "--memory-price=0.5", "--quiet", cluster="spot")
    assert code == 0 and "Recommended sizes would cost" in out and "CPU has no price" in out


def test_a_daemon_set_counts_if_its_nodes_have_gone_but_not_where_it_left_them(estimate):
    report = estimate(cluster="spot")
    assert {name: total["pods"] for name, total in totals(report).items()} == {"driver": 1, "logs": 8, "narrowed": 1}
    assert "Left out, since their nodes went on without them: old/deleted." in report["notes"]


def test_brief_nodes_hold_up_no_suggestion_and_a_reused_name_counts_only_while_it_is_used(estimate):
    [logs] = estimate(cluster="brief")["daemonSets"]
    assert logs["suggestedTemplate"]["main"]["requests"]["memory"] == "288Mi"
    assert memory(logs["total"], "freed") == pytest.approx(1.5 * (500 - QUIET), rel=0.03)


def test_no_query_is_too_long(estimate):
    report = estimate(cluster="long")
    assert (totals(report)[LONG_NAME]["pods"], memory(totals(report)[LONG_NAME], "used")) == (40, 50)


def test_a_range_that_ends_between_steps_loses_no_node_and_no_time(estimate):
    report = estimate("-n", "logging", "--end", str(END - 130), "--range", "5h", cluster="spot")
    assert memory(totals(report)["logs"], "freed") == 4 * (500 - QUIET)
    assert report["estimate"]["samples"] == pytest.approx(4 * 60 + 4 * 25, abs=4)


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
    assert "up to 400Mi too high on 1 node" in report["daemonSets"][0]["findings"][0]["message"]


@pytest.mark.parametrize(
    ("cluster", "arguments", "words"),
    [
        ("no-cadvisor", [], ["container_cpu_usage_seconds_total", "container_memory_working_set_bytes", "cAdvisor"]),
        ("no-requests", [], ["kube_pod_container_resource_requests", "from kube-state-metrics"]),
        ("prod", ["--end", "2020-01-01"], ["kube_pod_owner", "2020-01-01", "--end"]),
        ("prod", ["-n", "nothing"], ["no DaemonSet pod in nothing"]),
        (None, [], ["8 clusters", "--selector 'cluster=\"spot\"'"]),
        (None, ["--selector", "cluster"], ["refused a query", "check --selector"]),
        ("prod", ["--rename-label", "pod=pod_name"], ["no series that is read has the label pod_name"]),
        ("prod", ["--header", "Authorization: x", "--prometheus", "http://me:x@127.0.0.1:1"], ["give only one"]),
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
        self.tenant = self.to_posts = self.closed_path = None

    async def handle(self, request):
        self.paths.add(request.path)
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            return web.Response(status=401)
        if self.tenant and request.headers.getall("X-Scope-OrgID", []) != [self.tenant]:
            return web.Response(status=401, text="no org id")
        if self.to_posts and request.method == "POST":
            return web.Response(status=self.to_posts)
        if self.closed_path and request.path.endswith(self.closed_path):
            return web.Response(status=403)
        if self.setbacks:
            return web.Response(status=self.setbacks.pop(), headers={"Location": "/login"})
        url = self.upstream + request.path.removeprefix("/prefix")
        async with aiohttp.request("POST", url, data=await request.post() or dict(request.query)) as answer:
            return web.Response(body=await answer.read(), status=answer.status)


@pytest.fixture
async def gateway(server, tmp_path):
    gateway, pem = Gateway(server), tmp_path / "gateway.pem"
    pem.write_text(SERVING.pem + INTERMEDIATE.pem + SERVING.key_pem)
    (authority := tmp_path / "ca.pem").write_text(ROOT.pem)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    runner = web.ServerRunner(web.Server(gateway.handle))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    gateway.url, gateway.trust = f"https://localhost:{runner.addresses[0][1]}/prefix/", ("--ca-file", str(authority))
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


@pytest.mark.parametrize("trusted", [ROOT, INTERMEDIATE], ids=["root", "intermediate"])
async def test_an_old_ca_is_trusted_with_the_defaults_of_python_3_13(run, gateway, tmp_path, monkeypatch, trusted):
    def create_strict(create=ssl.create_default_context, **options):
        tls = create(**options)
        tls.verify_flags |= ssl.VERIFY_X509_STRICT
        return tls

    monkeypatch.setattr(ssl, "create_default_context", create_strict)
    monkeypatch.setenv(prometheus.TOKEN_VARIABLE, TOKEN)
    (file := tmp_path / "old.pem").write_text(f"# Főtanúsítvány\n{trusted.pem}", "utf-8-sig")
    assert (await asyncio.to_thread(run, "stairs/stairs", "--ca-file", str(file), url=gateway.url))[0] == 0


@pytest.mark.parametrize(("status", "cluster"), [(403, "long"), (405, "brief")])
async def test_a_proxy_that_takes_only_get_changes_nothing(estimate, gateway, monkeypatch, status, cluster):
    """Like most proxies, this one takes 8,190 bytes in a request's first line."""
    direct = await asyncio.to_thread(estimate, cluster=cluster)
    monkeypatch.setenv(prometheus.TOKEN_VARIABLE, TOKEN)
    monkeypatch.setattr(replay, "SAMPLES_PER_JOB", 1)
    monkeypatch.setattr(replay, "BATCH_NODES", 39)
    gateway.to_posts = status
    through = await asyncio.to_thread(estimate, "--jobs", "2", *gateway.trust, url=gateway.url, cluster=cluster)
    assert through | {"time": ""} == direct | {"time": ""}


async def test_a_proxy_that_refuses_some_queries_is_named(run, gateway, monkeypatch):
    monkeypatch.setenv(prometheus.TOKEN_VARIABLE, TOKEN)
    gateway.closed_path = "query_range"
    assert "lets /api/v1/query_range" in failure(await asyncio.to_thread(run, *gateway.trust, url=gateway.url))


async def test_headers_from_a_flag_a_file_or_the_environment_reach_every_request(run, gateway, tmp_path, monkeypatch):
    async def through(*arguments):
        return await asyncio.to_thread(run, "-n", "rollout", "--jobs", "2", *gateway.trust, *arguments, url=gateway.url)

    monkeypatch.setattr(replay, "SAMPLES_PER_JOB", 1)
    gateway.tenant, login = "team-a|team-b", f"Authorization: Bearer {TOKEN}"
    assert "--header 'X-Scope-OrgID: NAME'" in failure(await through("--header", login))
    assert (await through("--header", login, "--header", "x-scope-orgid:team-a|team-b"))[0] == 0
    (tmp_path / "headers").write_bytes(f"\ufeff{login}\r\n\r\nX-Scope-OrgID: team-a|team-b \r\n".encode())
    monkeypatch.setenv("DAEMONFIT_HEADER", f"@{tmp_path / 'headers'}")
    code, out, err = await through()
    assert code == 0 and "rollout/joined" in out and TOKEN not in out + err


async def test_a_refusal_that_a_worker_meets_is_named(run, gateway, monkeypatch):
    def refusing_from_now_on(jobs):
        gateway.tenant = "another"
        return worker_pool(jobs)

    monkeypatch.setenv(prometheus.TOKEN_VARIABLE, TOKEN)
    monkeypatch.setattr(replay, "SAMPLES_PER_JOB", 1)
    monkeypatch.setattr(replay, "worker_pool", refusing_from_now_on)
    outcome = await asyncio.to_thread(run, "-n", "rollout", "--jobs", "2", *gateway.trust, url=gateway.url)
    assert "refused access (HTTP 401)" in failure(outcome)


@pytest.mark.parametrize(
    ("flag", "value", "words"),
    [
        ("--header", "X-Key s3cret", "such as 'X-Scope-OrgID: prod'"),
        ("--header", "X-Key: s3cret\x1b", "one line of ASCII"),
        ("--header", "@/no/such/file", "cannot read /no/such/file"),
        ("--rename-label", "pod_name=pod", "the usual name comes first"),
        ("--rename-label", 'pod=a"}', "is not a rename"),
        ("--jobs", "0", "not a positive number"),
    ],
)
def test_a_bad_flag_is_named_and_no_header_is_shown(capsys, flag, value, words):
    with pytest.raises(SystemExit):
        main(["estimate", "--prometheus", "http://127.0.0.1:1", flag, value])
    message = capsys.readouterr().err
    assert flag in message and words in message and "s3cret" not in message


async def test_a_busy_server_is_asked_again_and_a_redirect_is_not_followed(run, gateway, monkeypatch):
    async def after(*setbacks):
        gateway.setbacks = list(setbacks)
        return await asyncio.to_thread(run, "-n", "stairs", *gateway.trust, url=gateway.url)

    monkeypatch.setenv(prometheus.TOKEN_VARIABLE, TOKEN)
    monkeypatch.setattr(prometheus, "jittered_delay", lambda *_: 0)
    assert (await after(503, 429))[0] == 0
    assert "(HTTP 503); try again later" in failure(await after(*[503] * prometheus.ATTEMPTS))
    assert "(HTTP 307)" in failure(await after(307)) and "/login" not in gateway.paths
