"""`daemonfit split`: a kustomize overlay that gives each class of nodes a DaemonSet of its own size.

It wraps the user's kustomization, and so runs after all of its patches, as a component would not. The copies take their
spec from the original at every build, so they follow its upgrades. They run only on nodes that carry a label, so
nothing moves until a person labels a node or a NodePool. The command changes nothing in the cluster.
"""

import asyncio
import json
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from agent.cli.export import template_patch
from agent.cli.failures import one_line
from agent.cli.kubectl import add_cluster_arguments, add_home_argument, connect, console, dump
from agent.cli.snapshot import read_cluster
from agent.cli.targets import target
from agent.fleet.state import Member, find
from agent.insight.priority import with_assumed_priority
from agent.insight.savings.classes import NodeClass, class_label, node_classes, room_freed, sizes_of
from agent.insight.savings.template import Commit
from agent.insight.snapshot import Part, Scope, Snapshot
from agent.kube import paths
from agent.model.cluster_policy import OPT_OUT_ANNOTATION
from agent.model.daemon_set import DaemonSet
from agent.model.errors import UserError
from agent.model.namespace import rules_in
from agent.model.pod import Pod, with_defaults
from agent.model.policy import Policy, governing
from agent.model.quantity import DAY, larger
from agent.model.size import describe_sizes
from agent.model.wording import count, memory_and_cpu, some
from agent.sizing.fit import admits
from agent.sizing.state.template import authored_requests

SPLIT_LABEL, CLASS_LABEL = "daemonfit.dev/split", "daemonfit.dev/node-class"
NAMES = ("small", "medium", "large")
OTHER = "other"
"""The copy for every type that no class names. It keeps the template's size."""
KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
VERSION_LABELS = ("helm.sh/chart", "app.kubernetes.io/version")

_INPUTS = Part.DAEMON_SETS | Part.NODES | Part.WHOLE_REPORTS | Part.POLICIES | Part.LIMIT_RANGES | Part.HARM
_TERM = ("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms")
Json = dict[str, Any]


class Split(NamedTuple):
    daemon_set: DaemonSet
    pod: Pod
    """The template's, with its namespace's defaults."""
    label: str
    classes: dict[str, NodeClass]
    policy_spec: Json | None
    """That of its own SizingPolicy, which each copy needs too."""
    is_hasty: bool


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("target", type=target, metavar="NAMESPACE/NAME")
    base = "the kustomization that you apply today, which builds the DaemonSet"
    parser.add_argument("--base", type=Path, required=True, metavar="DIR", help=base)
    parser.add_argument("--dir", type=Path, required=True, help="the overlay's folder, whose three files are replaced")
    add_cluster_arguments(parser, namespaced=False)
    add_home_argument(parser)


def run(args: Namespace) -> int:
    base, folder = args.base.resolve(), args.dir.resolve()
    if not any((base / name).is_file() for name in KUSTOMIZATIONS):
        raise UserError(f"--base {args.base} is not a folder with a kustomization.yaml")
    if folder.is_relative_to(base):
        raise UserError(f"kustomize takes no overlay inside its base; put --dir beside {args.base}")
    split = _plan(asyncio.run(_read(args)))
    summary = "".join(f"{one_line(line)}\n" for line in _summary(split))
    header = "".join(f"# {line}\n" for line in summary.splitlines())
    overlay = {"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization"}
    resources = [Path(os.path.relpath(base, folder)).as_posix(), "copies.yaml"]
    files = {
        "kustomization.yaml": [overlay | {"resources": resources, "transformers": ["steps.yaml"]}],
        "copies.yaml": list(_copies(split)),
        "steps.yaml": list(_steps(split)),
    }
    own = args.dir / "kustomization.yaml"
    try:
        if own.exists() and b"daemonfit split" not in own.read_bytes():
            raise UserError(f"{own} is not one that this command wrote; give --dir a folder of its own")
        args.dir.mkdir(parents=True, exist_ok=True)
        for name, documents in files.items():
            text = "---\n".join(dump(each, "yaml") for each in documents)
            (args.dir / name).write_text(header + text if args.dir / name == own else text, encoding="utf-8")
    except OSError as error:
        raise UserError(f"cannot write to {args.dir}: {error.strerror}") from None
    console().print(summary, end="", soft_wrap=True)
    return 0


async def _read(args: Namespace) -> Snapshot:
    async with connect(args) as client:
        scope = Scope(namespace=args.target.namespace, workload=args.target, home=args.home)
        return await read_cluster(client, _INPUTS | Part.PAST_HARM, scope, required=_INPUTS, optional=Part.PAST_HARM)


def _plan(snapshot: Snapshot) -> Split:
    workload = snapshot.scope.workload
    if workload is None or (daemon_set := snapshot.daemon) is None:
        raise UserError(f"there is no DaemonSet {workload}")
    if why := _why_not(daemon_set):
        raise UserError(f"{workload} cannot be split: {why}")
    fleet, rules = snapshot.fleet(), rules_in(workload.namespace, snapshot.limit_ranges)
    entries = ((report.name, find(report.spec.daemons, workload)) for report in snapshot.reports)
    members = fleet.members((name, entry) for name, entry in entries if entry)
    pod = with_defaults(with_assumed_priority(daemon_set).pod, rules)
    policy, _ = governing(workload, snapshot.policies, ())
    if snapshot.has_failed_shrink(workload):
        raise UserError(f"{workload} has failed after a shrink; see `daemonfit explain {workload}`")
    classes = [each for each in node_classes(members, pod, policy) if admits(rules, pod, sizes_of(each, pod))]
    if not classes:
        raise UserError(
            f"a split of {workload} would free nothing: no class of three or more measured nodes may request "
            f"clearly less than its template; see `daemonfit explain {workload}`"
        )
    named = dict(zip(NAMES, classes, strict=False))
    return Split(daemon_set, pod, class_label(members), named, _own(policy, snapshot), _is_hasty(members, snapshot.now))


def _why_not(daemon_set: DaemonSet) -> str | None:
    required = daemon_set.placement.affinity.node_affinity.required
    terms = required.node_selector_terms if required else ()
    if daemon_set.reconciled_by:
        return f"{daemon_set.reconciled_by} would undo that"
    if CLASS_LABEL in daemon_set.labels or any(each.key == SPLIT_LABEL for t in terms for each in t.match_expressions):
        return "it is split already; `daemonfit export` keeps each copy's size current"
    if len(terms) > 1:
        return "Karpenter miscounts a DaemonSet whose node affinity has several terms that depend on the node's type"
    return None


def _own(policy: Policy | None, snapshot: Snapshot) -> Json | None:
    """A cluster policy finds the copies by itself."""
    return snapshot.spec_of(policy) if policy and not policy.generated_by else None


def _is_hasty(members: Sequence[Member], now: float) -> bool:
    return all(now - (member.entry.watched_at or member.node.created_at) < DAY for member in members)


def _summary(split: Split) -> Iterator[str]:
    workload, freed = split.daemon_set.workload, room_freed(split.classes.values(), split.pod)
    yield f"{workload} by {split.label}, from `daemonfit split`. On today's nodes it frees {memory_and_cpu(freed)}."
    for name, each in split.classes.items():
        evidence = f"{count(each.nodes, 'node')} of {some(each.values)}"
        yield f"{_name(split, name)}: {describe_sizes(each.sizes)}, from {evidence}."
    yield f"{_name(split, OTHER)}: the template's size, on every other type."
    if split.is_hasty:
        yield "WARNING: no node has been watched for a day, so these sizes may miss the daily peak."
    yield "From now on, apply this folder in place of its base. That rolls the DaemonSet's pods once."
    yield f"Then give a NodePool the label {SPLIT_LABEL}=true, which makes Karpenter replace its nodes."
    yield "Planning by class takes Karpenter 1.14 or later."


def _name(split: Split, class_name: str) -> str:
    return f"{split.daemon_set.workload.name}-{class_name}"


def _copies(split: Split) -> Iterator[Json]:
    daemon_set = split.daemon_set
    labels = {key: value for key, value in daemon_set.own_labels.items() if key not in VERSION_LABELS}
    opt_out = {"annotations": {OPT_OUT_ANNOTATION: daemon_set.stated_modes[0]}} if daemon_set.stated_modes else {}
    for class_name in (*split.classes, OTHER):
        metadata = {"name": _name(split, class_name), "namespace": daemon_set.workload.namespace}
        kind, own = {"apiVersion": "apps/v1", "kind": "DaemonSet"}, {"labels": labels | {CLASS_LABEL: class_name}}
        yield kind | {"metadata": metadata | own | opt_out, "spec": {}}
        if split.policy_spec:
            spec = split.policy_spec | {"targetRef": kind | {"name": metadata["name"]}}
            yield {"apiVersion": paths.API_VERSION, "kind": "SizingPolicy", "metadata": metadata, "spec": spec}


def _steps(split: Split) -> Iterator[Json]:
    """Kustomize runs these in their order."""
    original, named = split.daemon_set.workload.name, sorted(v for each in split.classes.values() for v in each.values)
    targets = [{"select": _selecting(_name(split, each)), "fieldPaths": ["spec"]} for each in (*split.classes, OTHER)]
    source = _selecting(original) | {"fieldPath": "spec"}
    yield _step("ReplacementTransformer", f"{original}-copy", replacements=[{"source": source, "targets": targets}])
    yield _placing(split, original, {"key": SPLIT_LABEL, "operator": "DoesNotExist"})
    for class_name, each in (*split.classes.items(), (OTHER, NodeClass((), {}, 0))):
        name, types = _name(split, class_name), {"operator": "In", "values": list(each.values)}
        types = types if each.values else {"operator": "NotIn", "values": named}
        yield _placing(split, name, {"key": SPLIT_LABEL, "operator": "Exists"}, {"key": split.label} | types)
        patch = json.dumps(_sizing(split, class_name, each))
        yield _step("PatchTransformer", f"{name}-size", target=_selecting(name), patch=patch)


def _sizing(split: Split, class_name: str, node_class: NodeClass) -> Json:
    """The copy records the original requests, or its reserve would be cut again."""
    authored = authored_requests(split.pod)
    for name, lowered in node_class.requests.items():
        original = larger(authored.get(name, {}), split.pod.spec_sizes[name].requests)
        authored[name] = authored.get(name, {}) | {resource: original[resource] for resource in lowered}
    patch = template_patch(split.daemon_set, Commit(node_class.sizes, [], authored))
    patch["spec"]["selector"] = {"matchLabels": {CLASS_LABEL: class_name}}
    patch["spec"]["template"].setdefault("metadata", {})["labels"] = {CLASS_LABEL: class_name}
    return patch


def _placing(split: Split, name: str, *expressions: Json) -> Json:
    """Adds to the node affinity's one term. The build fails if the original has since got what this would replace."""
    present, path = json.loads(split.daemon_set.raw_template)["spec"], "/spec/template/spec"
    keys: list[str] = [*_TERM, "0", "matchExpressions"]
    while keys and (inner := present[0] if keys[0] == "0" else present.get(keys[0])):
        present, path = inner, f"{path}/{keys.pop(0)}"
    operations: list[Json] = [{"op": "add", "path": f"{path}/-", "value": each} for each in expressions]
    if keys:
        value: Any = list(expressions)
        for key in reversed(keys[1:]):
            value = [value] if key == "0" else {key: value}
        place = {"path": f"{path}/{keys[0]}"}
        guard = [] if keys[0] in present else [{"op": "test", "value": None} | place]
        operations = [*guard, {"op": "add", "value": value} | place]
    return _step("PatchTransformer", f"{name}-nodes", target=_selecting(name), patch=json.dumps(operations))


def _selecting(name: str) -> Json:
    return {"kind": "DaemonSet", "name": name}


def _step(kind: str, name: str, **fields: object) -> Json:
    return {"apiVersion": "builtin", "kind": kind, "metadata": {"name": name}, **fields}
