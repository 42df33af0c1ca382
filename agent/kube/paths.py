"""Where objects live in the API. Without a namespace, a collection spans the cluster."""

from urllib.parse import quote

GROUP = "daemonfit.dev"
API_VERSION = f"{GROUP}/v1alpha1"

_CORE = "/api/v1"
_OWN = f"/apis/{API_VERSION}"

NODES = f"{_CORE}/nodes"
NAMESPACES = f"{_CORE}/namespaces"
QUOTAS = f"{_CORE}/resourcequotas"
NODE_CLAIMS = "/apis/karpenter.sh/v1/nodeclaims"
DAEMON_SETS = "/apis/apps/v1/daemonsets"
POLICIES = f"{_OWN}/sizingpolicies"
CLUSTER_POLICIES = f"{_OWN}/clustersizingpolicies"
REPORTS = f"{_OWN}/nodereports"
PRIORITY_CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"


def pods(namespace: str | None = None) -> str:
    return collection(_CORE, namespace, "pods")


def pod(namespace: str, name: str) -> str:
    return f"{pods(namespace)}/{_segment(name)}"


def node(name: str) -> str:
    return f"{NODES}/{_segment(name)}"


def policy(namespace: str, name: str) -> str:
    return f"{collection(_OWN, namespace, 'sizingpolicies')}/{_segment(name)}"


def report(name: str) -> str:
    return f"{REPORTS}/{_segment(name)}"


def held_sizes(namespace: str | None = None) -> str:
    return collection(_OWN, namespace, "heldsizes")


def daemon_sets(namespace: str | None = None) -> str:
    return collection("/apis/apps/v1", namespace, "daemonsets")


def daemon_set(namespace: str, name: str) -> str:
    return f"{daemon_sets(namespace)}/{_segment(name)}"


def limit_ranges(namespace: str | None = None) -> str:
    return collection(_CORE, namespace, "limitranges")


def vpas(namespace: str | None = None) -> str:
    return collection("/apis/autoscaling.k8s.io/v1", namespace, "verticalpodautoscalers")


def revision(namespace: str, name: str) -> str:
    return f"{collection('/apis/apps/v1', namespace, 'controllerrevisions')}/{_segment(name)}"


def config_maps(namespace: str) -> str:
    return collection(_CORE, namespace, "configmaps")


def events(namespace: str | None) -> str:
    return collection(_CORE, namespace, "events")


def disruption_budget(namespace: str, name: str) -> str:
    return f"{collection('/apis/policy/v1', namespace, 'poddisruptionbudgets')}/{_segment(name)}"


def collection(group: str, namespace: str | None, plural: str) -> str:
    return f"{group}/{plural}" if namespace is None else f"{group}/namespaces/{_segment(namespace)}/{plural}"


def _segment(name: str) -> str:
    # These would turn a request for one object into one for its whole collection.
    if name in ("", ".", ".."):
        raise ValueError(f"{name!r} is not the name of an object")
    return quote(name, safe="")


def policies_in(namespace: str | None) -> str:
    return collection(f"/apis/{API_VERSION}", namespace, "sizingpolicies")
