"""Objects as the API server sends them."""

from agent.model.cluster_policy import GENERATED_BY_LABEL, OPT_OUT_ANNOTATION


def cluster_policy(name="default", **spec):
    return {"metadata": {"name": name, "uid": f"uid-{name}", "generation": 1}, "spec": spec}


def daemon_set(key="ns/logs", labels=None, mode=None, pod_mode=None, **metadata):
    def annotated(value):
        return {} if value is None else {"annotations": {OPT_OUT_ANNOTATION: value}}

    namespace, name = key.split("/")
    template = {"metadata": {"labels": {"of": "pods"}} | annotated(pod_mode), "spec": {"containers": [{"name": "a"}]}}
    metadata |= {"namespace": namespace, "name": name, "labels": labels} | annotated(mode)
    return {"metadata": metadata, "spec": {"template": template}}


def sizing_policy(name="mine", target="logs", source=None, status=None, **spec):
    metadata = {"namespace": "ns", "name": name, "generation": 1}
    if source:
        metadata |= {"labels": {GENERATED_BY_LABEL: source}, "ownerReferences": [{"uid": f"uid-{source}"}]}
    spec |= {"targetRef": {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": target}}
    return {"metadata": metadata, "spec": spec} | ({"status": status} if status else {})


def generated(source="default", name="logs-generated", **more):
    return sizing_policy(name, source=source, **more)


def labelled(**labels):
    return {"matchLabels": labels}
