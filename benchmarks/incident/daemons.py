"""Nine real daemons from Debian's packages: their templates, their configuration and their DaemonSets.

Each runs in the busybox image, with the host's libraries, and listens only on its node's loopback. The templates
resemble those of comparable charts.
"""

from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.incident import load
from tests.cluster.kit import container, daemon_set
from tests.testbed.cache import silent
from tests.testbed.packages import debian_tree

HOME = "/var/lib/incident"
"""Each node has its own, with the programs, their state and the log files."""
CRITICAL = "system-node-critical"
HOST_LIBRARIES = [path for path in ("/lib", "/lib64", "/usr/lib") if Path(path).exists()]


@dataclass(frozen=True)
class Daemon:
    name: str
    package: str
    command: str
    """It runs in its state's folder, where its configuration is the file `config`. $ROOT is the unpacked package."""
    requests: dict[str, str]
    limits: dict[str, str] = field(default_factory=dict)
    config: str = ""
    probe: dict | None = None
    priority_class: str = ""
    needs_libraries: bool = True


def http(port, path):
    return {"httpGet": {"host": load.LOOPBACK, "port": port, "path": path}}


def tcp(port):
    return {"tcpSocket": {"host": load.LOOPBACK, "port": port}}


RSYSLOG = f"""
global(workDirectory="{HOME}/state/rsyslog")
module(load="imfile")
input(type="imfile" file="{HOME}/logs/application_lines" tag="app" persistStateInterval="1000" ruleset="forward")
ruleset(name="forward") {{
  action(type="omfwd" protocol="tcp" target="{load.LOOPBACK}" port="{load.SINKS["application_lines"]}"
         queue.type="LinkedList" queue.size="300000" queue.dequeueBatchSize="512"
         action.resumeInterval="2" action.resumeRetryCount="-1")
}}
*.* /dev/null
"""
SYSLOG_NG = f"""@version: current
options {{ use-dns(no); time-reopen(2); }};
log {{
  source {{ file("{HOME}/logs/audit_lines" flags(no-parse) log-fetch-limit(1000) log-iw-size(100000)); }};
  destination {{ network("{load.LOOPBACK}" port({load.SINKS["audit_lines"]}) log-fifo-size(100000)); }};
  flags(flow-control);
}};
"""
HAPROXY = f"""
global
  maxconn 4000
listen ingress
  mode http
  bind {load.LOOPBACK}:{load.HAPROXY}
  monitor-uri /healthz
  timeout connect 5s
  timeout server 30s
  timeout client 30m
  server nginx {load.LOOPBACK}:{load.NGINX}
"""
NGINX = f"""
daemon off;
user root;
pid pid;
worker_processes 2;
worker_rlimit_nofile 8192;
events {{ worker_connections 4096; }}
http {{
  access_log off;
  client_header_timeout 30m;
  {" ".join(f"{use}_temp_path temp;" for use in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))}
  server {{
    listen {load.LOOPBACK}:{load.NGINX};
    location = /healthz {{ return 200; }}
    location / {{ root .; gzip on; gzip_types *; try_files /config =404; }}
  }}
}}
"""
PROMETHEUS = f"""
global: {{scrape_interval: 5s, scrape_timeout: 5s}}
scrape_configs:
  - job_name: node
    scrape_interval: 15s
    static_configs: [targets: ["{load.LOOPBACK}:{load.NODE_EXPORTER}"]]
  - job_name: applications
    static_configs: [targets: ["{load.LOOPBACK}:{load.METRICS}"]]
remote_write: [url: "http://{load.LOOPBACK}:{load.METRICS}/write"]
"""
UNBOUND = f"""
server:
  interface: {load.LOOPBACK}@{load.UNBOUND}
  module-config: iterator
  msg-cache-size: 32m
  rrset-cache-size: 64m
  do-not-query-localhost: no
  use-syslog: no
  username: ""
  chroot: ""
  directory: ""
  pidfile: ""
forward-zone:
  name: "."
  forward-addr: {load.LOOPBACK}@{load.NAME_SERVER}
"""

GATEWAY = Daemon(
    "pushgateway",
    "prometheus-pushgateway",
    f"prometheus-pushgateway --web.listen-address={load.LOOPBACK}:{load.GATEWAY} --persistence.file="
    " --web.enable-admin-api --push.disable-consistency-check",
    requests={"cpu": "100m", "memory": "128Mi"},
    limits={"memory": "256Mi"},
    probe=http(load.GATEWAY, "/-/healthy"),
    needs_libraries=False,
)
CACHE = Daemon(
    "memcached",
    "memcached",
    f"memcached --user=root --listen={load.LOOPBACK} --port={load.CACHE} --memory-limit=448",
    requests={"cpu": "100m", "memory": "400Mi"},
    limits={"memory": "512Mi"},
    probe=tcp(load.CACHE),
)
"""Its template is sized for the large node."""
DAEMONS = (
    Daemon(
        "rsyslog",
        "rsyslog",
        "rsyslogd -n -i NONE -M $ROOT/usr/lib/*/rsyslog -f $PWD/config",
        requests={"cpu": "100m", "memory": "200Mi"},
        limits={"memory": "200Mi"},
        config=RSYSLOG,
    ),
    Daemon(
        "syslog-ng",
        "syslog-ng-core",
        "syslog-ng --foreground --no-caps --module-path $ROOT/usr/lib/syslog-ng/[0-9]* --cfgfile $PWD/config"
        " --persist-file $PWD/persist --pidfile $PWD/pid --control $PWD/control",
        requests={"cpu": "100m", "memory": "128Mi"},
        limits={"cpu": "100m", "memory": "128Mi"},
        config=SYSLOG_NG,
    ),
    Daemon(
        "haproxy",
        "haproxy",
        "haproxy -db -f config",
        requests={"cpu": "250m", "memory": "400Mi"},
        config=HAPROXY,
        probe=http(load.HAPROXY, "/healthz"),
    ),
    Daemon(
        "nginx",
        "nginx",
        "nginx -e stderr -p $PWD -c config",
        requests={"cpu": "100m", "memory": "90Mi"},
        config=NGINX,
        probe=http(load.NGINX, "/healthz"),
    ),
    Daemon(
        "prometheus",
        "prometheus",
        f"prometheus --enable-feature=agent --config.file=config --web.listen-address={load.LOOPBACK}:{load.PROMETHEUS}"
        " --storage.agent.path=/tmp/wal",
        requests={"cpu": "4m", "memory": "32M"},
        limits={"memory": "2G"},
        config=PROMETHEUS,
        probe=http(load.PROMETHEUS, "/-/healthy"),
        needs_libraries=False,
    ),
    Daemon(
        "node-exporter",
        "prometheus-node-exporter",
        f"prometheus-node-exporter --web.listen-address={load.LOOPBACK}:{load.NODE_EXPORTER}",
        requests={"cpu": "102m", "memory": "180Mi"},
        limits={"cpu": "250m", "memory": "180Mi"},
        probe=http(load.NODE_EXPORTER, "/"),
        needs_libraries=False,
    ),
    Daemon(
        "unbound",
        "unbound",
        "unbound -d -c config",
        requests={"cpu": "25m", "memory": "5Mi"},
        config=UNBOUND,
        probe=tcp(load.UNBOUND),
        priority_class=CRITICAL,
    ),
    GATEWAY,
    CACHE,
)

# A file's pages are charged to whoever reads it first. The copy is therefore dropped from the page cache, so that
# each container pays for its own program, and has to read it again when memory runs short.
COPY = """
mkdir -p "$2" "$3" && cd "$1"
tar --create --exclude=usr/share --exclude=promtool . | tar --extract --directory "$2"
find "$2" -type f -size +64k -exec dd of={} oflag=nocache conv=notrunc,fdatasync count=0 status=none ';'
"""


def unpack(daemons=DAEMONS):
    """Each daemon's files. Raises `Unavailable` where they cannot be had."""
    return {each.name: debian_tree(each.package, silent, with_dependencies=each.needs_libraries) for each in daemons}


def furnish(cluster, node, trees):
    """Gives the node its own copy of those daemons' files, and empty logs."""
    for daemon in (each for each in DAEMONS if each.name in trees):
        state = f"{HOME}/state/{daemon.name}"
        cluster.on(node, "sh", "-ec", COPY, "copy", trees[daemon.name], f"{HOME}/programs/{daemon.name}", state)
        cluster.on(node, "tee", f"{state}/config", input=daemon.config)
    cluster.on(node, "sh", "-ec", f"mkdir {HOME}/logs; cd {HOME}/logs; touch {' '.join(load.SINKS)}")


def manifest(daemon, nodes):
    script = f"""
        ROOT={HOME}/programs/{daemon.name}
        export PATH=$PATH:$ROOT/usr/bin:$ROOT/usr/sbin
        export LD_LIBRARY_PATH=$(echo $ROOT/lib/*-linux-gnu* $ROOT/usr/lib/*-linux-gnu* $ROOT/usr/lib/* | tr ' ' :)
        echo root:x:0:0::/:/bin/sh >/etc/passwd; echo root:x:0: >/etc/group
        cd {HOME}/state/{daemon.name}
        exec {daemon.command}
    """
    paths = {f"path-{n}": path for n, path in enumerate((HOME, *HOST_LIBRARIES))}
    mounts = [{"name": name, "mountPath": path, "readOnly": path != HOME} for name, path in paths.items()]
    main = container(script, daemon.requests, daemon.limits, volumeMounts=mounts)
    if daemon.probe:
        main["startupProbe"] = daemon.probe | {"periodSeconds": 1, "failureThreshold": 180}
        main["livenessProbe"] = main["readinessProbe"] = daemon.probe
    made = daemon_set(
        nodes,
        main,
        name=daemon.name,
        hostNetwork=True,
        volumes=[{"name": name, "hostPath": {"path": path}} for name, path in paths.items()],
        priorityClassName=daemon.priority_class,
        automountServiceAccountToken=False,
    )
    made["spec"]["updateStrategy"] = {"rollingUpdate": {"maxUnavailable": "100%"}}
    return made
