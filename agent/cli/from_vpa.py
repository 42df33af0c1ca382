"""`daemonfit from-vpa`: prints one SizingPolicy for each DaemonSet with a VerticalPodAutoscaler. It writes nothing."""

import asyncio
import json
import math
import re
import sys
from argparse import ArgumentParser, Namespace
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import yaml
from msgspec import Struct
from msgspec.structs import replace

from agent.cli.failures import one_line
from agent.cli.kubectl import (
    add_cluster_arguments,
    add_home_argument,
    add_output_argument,
    add_repeatable_argument,
    connect,
    console,
    dump,
    namespace_of,
    print_document,
)
from agent.cli.listing import Lister, list_other_controllers
from agent.cli.manifests import DAEMONSET
from agent.cli.targets import loose_target, namespace_to_read
from agent.kube import paths
from agent.kube.decoders.pods import controller_of, parse_pod
from agent.kube.decoders.policies import parse_policy, parse_vpa
from agent.kube.decoding import FullMetadata, RawObject, Shape, decode
from agent.kube.errors import ApiError
from agent.model.errors import UserError
from agent.model.pod import Owner, Workload
from agent.model.policy import Policy, UpdateMode, applying
from agent.model.target import Target, is_targeted
from agent.model.wording import some

KIND = "VerticalPodAutoscaler"
POLICY_CRD = DAEMONSET / "chart/crds/sizingpolicies.yaml"
ALIAS_GROWTH = 10
"""Values for each byte of a file. A few nested YAML aliases can stand for billions."""
LONGEST_NAME = 253
OTHER_WORKLOADS = ("Deployment", "StatefulSet", "ReplicaSet", "ReplicationController", "Job", "CronJob", "Node")
"""Any other kind may be an operator's resource that makes DaemonSets."""
_NAME = re.compile(rf"[a-z0-9]([-a-z0-9.]{{,{LONGEST_NAME - 2}}}[a-z0-9])?")

Json = dict[str, Any]


class Objects(Struct):
    """What the cluster or the files hold."""

    vpas: list[bytes] = []
    daemons: dict[Workload, str] = {}
    """Each has the name of the resource that makes it, if one does."""
    policies: list[Policy] = []
    blind: str = ""
    """Says why there may be more DaemonSets than these, and what to do about it."""


class Conversion(Struct):
    policies: list[Json] = []
    notes: list[tuple[str, str]] = []
    """Each is about the VPA that it names first."""
    failed: bool = False

    def refuse(self, label: str, why: object) -> None:
        self.notes.append((label, f"not converted: {why}"))
        self.failed = True


class _Document(Shape, frozen=True):
    metadata: FullMetadata
    spec: Json


class _Vpa(NamedTuple):
    label: str
    metadata: FullMetadata
    spec: Json
    target: Owner
    active: bool

    @property
    def rank(self) -> tuple[bool, bool, str, str]:
        """Of several for one pod, VPA follows the oldest that is not Off."""
        is_off = (self.spec.get("updatePolicy") or {}).get("updateMode") == UpdateMode.OFF
        return is_off, not self.active, self.metadata.creation_timestamp or "never", self.metadata.name


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    which = "DaemonSets or their VPAs, also as NAME alone; default: every DaemonSet that has a VPA"
    add("targets", nargs="*", type=loose_target, metavar="NAMESPACE/NAME", help=which)
    files = "read YAML or JSON instead of the cluster; - is stdin; repeatable"
    add_repeatable_argument(parser, "-f", "--filename", parse=str, metavar="FILE", help=files)
    add("--update-mode", choices=[str(mode) for mode in UpdateMode], help="instead of each VPA's own")
    add_cluster_arguments(parser)
    add_home_argument(parser)
    add_output_argument(parser)


def run(args: Namespace) -> int:
    objects = _read_files(args) if args.filename else asyncio.run(_read_cluster(args))
    if not objects.vpas and not args.targets:
        raise UserError(f"found no {KIND}" + (f" in {some(args.filename)}" if args.filename else "; try -A"))
    conversion = convert(objects, args.update_mode, args.targets)
    for label, note in dict.fromkeys(conversion.notes):
        console(stderr=True).print(one_line(f"{label}: {note}"), soft_wrap=True)
    if args.output == "json":
        print_document({"apiVersion": "v1", "kind": "List", "items": conversion.policies}, "json")
    else:
        sys.stdout.write("---\n".join(dump(policy, "yaml") for policy in conversion.policies))
    return 1 if conversion.failed or not conversion.policies else 0


def convert(objects: Objects, mode: str | None, targets: Collection[Target] = ()) -> Conversion:
    """Goes by DaemonSet and not by VPA, since two policies for one DaemonSet are in conflict."""
    conversion = Conversion()
    vpas_of = _by_daemon_set(objects, targets, conversion)
    shares = Counter(vpa.label for vpas in vpas_of.values() for vpa in vpas)
    taken = {Workload(policy.namespace, policy.name): policy.target for policy in objects.policies}
    for workload, vpas in vpas_of.items():
        asked = [vpa for vpa in vpas if is_targeted(workload, targets) or is_targeted(_identity(vpa.metadata), targets)]
        asked.sort(key=lambda vpa: vpa.rank)
        while asked:
            vpa = asked.pop(0)
            name = vpa.metadata.name
            if shares[vpa.label] > 1 or taken.get(_identity(vpa.metadata), workload) != workload:
                name = f"{name}-{workload.name.rpartition('/')[2]}"[-LONGEST_NAME:].lstrip("-.")
            try:
                _refuse_a_second(name, workload, objects.policies)
                manifest, notes = _policy(vpa, name, workload, vpas, mode)
                if taken.setdefault(Workload(workload.namespace, name), workload) != workload:
                    raise ValueError(f"another DaemonSet's policy is named {name}")
            except ValueError as error:
                conversion.refuse(vpa.label, error)
                continue
            instead = f"skipped: {workload.name} can have one policy, which is made from {vpa.metadata.name}"
            conversion.notes += [(vpa.label, note) for note in notes] + [(other.label, instead) for other in asked]
            conversion.policies.append(manifest)
            break
    return conversion


def _by_daemon_set(objects: Objects, targets: Collection[Target], conversion: Conversion) -> dict[Workload, list[_Vpa]]:
    """Notes each VPA that was asked for and has no DaemonSet."""
    latest: dict[str, bytes] = {}
    for raw in objects.vpas:
        if latest.setdefault(label := _label(raw), raw) != raw:
            conversion.notes.append((label, "is given more than once; the last counts, as with kubectl apply"))
            latest[label] = raw
    found, known = defaultdict(list), set()
    for label, raw in latest.items():
        namespace, _, name = label.rpartition("/")
        names = {Workload(namespace, name)}
        try:
            vpa = _parse(label, raw)
            if vpa.target.is_daemon_set:
                names.add(Workload(namespace, vpa.target.name))
            workloads = _daemon_sets_of(vpa, objects)
        except ValueError as error:
            if any(is_targeted(each, targets) for each in names):
                conversion.refuse(label, error)
        else:
            for workload in workloads:
                found[workload].append(vpa)
            if not workloads and any(is_targeted(each, targets) for each in names):
                why = f"it targets a {vpa.target.kind}"
                why += "" if vpa.target.kind in OTHER_WORKLOADS else ", which owns no DaemonSet in its namespace"
                if targets:
                    conversion.refuse(label, why)
                else:
                    conversion.notes.append((label, f"skipped: {why}"))
        known |= names
    if unknown := [str(each) for each in targets if not any(map(each.matches, {*known, *found}))]:
        raise UserError(f"there is no {KIND} named {some(unknown)}, nor one of such a DaemonSet; check the namespace")
    return found


def _parse(label: str, raw: bytes) -> _Vpa:
    document = decode(raw, _Document)
    target = decode(msgspec.json.encode(document.spec.get("targetRef") or {}), Owner, "spec.targetRef")
    if not (target.kind and target.name):
        raise ValueError("spec.targetRef: must have a kind and a name")
    names = {"metadata.name": document.metadata.name, "metadata.namespace": document.metadata.namespace or "default"}
    for field, name in (names | {"spec.targetRef.name": target.name}).items():
        if not _NAME.fullmatch(name):
            raise ValueError(f"{field}: {name[:80]!r} is not a name of lower-case letters, digits, - and .")
    # Only a group with a dot in it can be an add-on's, so anything else is a slip for apps/v1.
    if target.kind.lower() == "daemonset" and "." not in target.api_version:
        target = Owner("apps/v1", "DaemonSet", target.name)
    return _Vpa(label, document.metadata, document.spec, target, parse_vpa(raw).active)


def _daemon_sets_of(vpa: _Vpa, objects: Objects) -> list[Workload]:
    """A VPA names the topmost controller, such as an operator's resource. A policy names the DaemonSet itself."""
    kind, name, namespace = vpa.target.kind, vpa.target.name, vpa.metadata.namespace
    target = Workload(namespace, controller_of(namespace, [replace(vpa.target, controller=True)]))
    if target in objects.daemons:
        return [target]
    if kind in OTHER_WORKLOADS:
        return []
    makers = {each: maker for each, maker in objects.daemons.items() if each.namespace == namespace}
    if made := sorted(each for each, maker in makers.items() if maker == target.name):
        return made
    if vpa.target.is_daemon_set and not objects.blind:
        raise ValueError(f"there is no DaemonSet {target}")
    if kind.endswith("DaemonSet"):
        return [target]
    if objects.blind:
        raise ValueError(f"cannot tell whether {kind} {name} makes a DaemonSet, since {objects.blind}")
    # An operator may put another of its resources between the two.
    own_kind, _, group = target.name.partition("/")[0].partition(".")
    for each, maker in makers.items():
        if group and maker.partition("/")[0].endswith(f".{group}") and not maker.startswith(f"{own_kind}."):
            raise ValueError(
                f"cannot tell whether {kind} {name} makes DaemonSet {each.name}, which {maker} owns; "
                "if so, pass the VPA with -f and that DaemonSet as its targetRef"
            )
    return []


def _refuse_a_second(name: str, workload: Workload, policies: list[Policy]) -> None:
    """A policy that is generated or Off gives way, and one of the same name is replaced."""
    for policy in policies:
        gives_way = policy.generated_by or policy.mode == UpdateMode.OFF or policy.name == name
        if policy.target == workload and not gives_way:
            raise ValueError(f"{policy.source} already sizes {workload.name}; edit that one, or delete it first")


def _policy(vpa: _Vpa, name: str, workload: Workload, vpas: list[_Vpa], mode: str | None) -> tuple[Json, list[str]]:
    """Returns the policy and the notes on it. `vpas` are all that the DaemonSet has."""
    left_out: list[str] = []
    notes, spec = [], _pruned(vpa.spec, _spec_schema(), "spec", left_out)
    update = spec.get("updatePolicy", {}) | ({"updateMode": mode} if mode else {})
    if workload.is_daemon_set:
        spec["targetRef"] = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": workload.name}
        if not vpa.target.is_daemon_set:
            notes.append(
                f"the policy targets DaemonSet {workload.name}, which {vpa.target.kind} {vpa.target.name} makes"
            )
    manifest = {
        "apiVersion": paths.API_VERSION,
        "kind": "SizingPolicy",
        "metadata": {"name": name} | ({"namespace": workload.namespace} if workload.namespace else {}),
        "spec": spec | ({"updatePolicy": update} if update else {}),
    }
    policy = parse_policy(msgspec.json.encode(manifest))
    if policy.error:
        raise ValueError(policy.error)
    _drop_repeats(spec.get("resourcePolicy", {}).get("containerPolicies", []))
    notes += [f"{field} has no effect here" for field in policy.ignored_fields]
    notes += [f"{field} has no effect here, and is left out" for field in left_out]
    if not update.get("updateMode"):
        notes.append(f"no updateMode means Recreate to VPA, and {policy.mode} here")
    elif policy.mode == UpdateMode.RECREATE and not mode:
        notes.append(f"updateMode {update['updateMode']} never resizes in place; try --update-mode InPlaceOrRecreate")
    for rival in vpas if isinstance(applying(policy, rival=None), Policy) else ():
        which = "this VPA" if rival is vpa else f"the VPA {rival.metadata.name}"
        boosting = " and no startupBoost" if b"startupBoost" in msgspec.json.encode(rival.spec) else ""
        if rival.active:
            notes.append(f'the policy changes nothing until {which} is deleted, or has updateMode "Off"{boosting}')
    return manifest, notes


@cache
def _spec_schema() -> Json:
    [version] = msgspec.yaml.decode(POLICY_CRD.read_bytes())["spec"]["versions"]
    schema: Json = version["schema"]["openAPIV3Schema"]["properties"]["spec"]
    return schema


def _pruned(value: Any, schema: Json, path: str, unknown: list[str]) -> Any:
    """Drops nulls, as the API server does, and the fields that `kubectl apply` would refuse, naming those."""
    if isinstance(value, list) and "items" in schema:
        return [_pruned(item, schema["items"], f"{path}[{index}]", unknown) for index, item in enumerate(value)]
    if isinstance(value, float) and schema.get("x-kubernetes-int-or-string"):
        return str(value)
    if not isinstance(value, dict) or not (known := schema.get("properties")):
        return value
    given = {name: item for name, item in value.items() if item is not None}
    unknown += [f"{path}.{name}" for name in given if name not in known]
    return {
        name: _pruned(item, known[name], f"{path}.{name}", unknown) for name, item in given.items() if name in known
    }


def _drop_repeats(containers: list[Json]) -> None:
    """VPA follows the first entry for a container; the CRD refuses a second."""
    first: dict[str, Json] = {}
    for container in containers:
        first.setdefault(container["containerName"], container)
    containers[:] = first.values()


def _identity(metadata: FullMetadata) -> Workload:
    return Workload(metadata.namespace, metadata.name)


def _label(raw: bytes) -> str:
    metadata = _completed(msgspec.json.decode(raw), None)["metadata"]
    return "/".join(map(str, filter(None, (metadata["namespace"], metadata.get("name") or "(no name)"))))


def _daemon_set(raw: bytes) -> tuple[Workload, str]:
    metadata = decode(raw, RawObject).metadata
    return _identity(metadata), controller_of(metadata.namespace, metadata.owner_references or ())


async def _read_cluster(args: Namespace) -> Objects:
    namespace = namespace_to_read(args) if any(each.namespace for each in args.targets) else namespace_of(args)
    async with connect(args) as client:
        try:
            objects = Objects(await client.list(paths.vpas(namespace), bytes))
        except ApiError as error:
            if error.status != 404:
                raise
            raise UserError(f"this cluster has no {KIND} API; pass manifests with -f, or check --context") from None
        if not objects.vpas:
            return objects
        lister = Lister(client, optional=True)
        objects.daemons = dict(await lister.list(paths.daemon_sets(namespace), _daemon_set))
        objects.blind = "DaemonSets could not be listed; ask for that permission" if lister.gaps else ""
        objects.policies = await lister.list(paths.policies_in(namespace), parse_policy)
        others = [each.workload for each in await list_other_controllers(lister, namespace)]
        # Any other controller of daemons shows only in its pods. They are many, so they are read only on request.
        if args.targets:
            others += filter(None, await lister.list(paths.pods(namespace), lambda raw: parse_pod(raw).workload))
        objects.daemons = {each: "" for each in others if not each.is_daemon_set} | objects.daemons
        return objects


def _read_files(args: Namespace) -> Objects:
    objects = Objects(blind="no file has one that it owns; leave out -f, or add `kubectl get daemonsets -o yaml`")
    keep: dict[str, Callable[[bytes], object]] = {
        KIND: objects.vpas.append,
        "DaemonSet": lambda raw: objects.daemons.update([_daemon_set(raw)]),
        "SizingPolicy": lambda raw: objects.policies.append(parse_policy(raw)),
    }
    namespace = namespace_to_read(args)
    for filename in args.filename:
        for kind, raw in _read_file(filename, namespace, keep):
            with suppress(ValueError):  # Only what stands beside the VPAs is decoded here.
                keep[kind](raw)
    return objects


def _read_file(filename: str, namespace: str | None, kinds: Collection[str]) -> list[tuple[str, bytes]]:
    try:
        content = sys.stdin.buffer.read() if filename == "-" else Path(filename).read_bytes()
        documents = _documents(content)
        if any(True for _ in islice(_values_in(documents), ALIAS_GROWTH * len(content) + 1, None)):
            raise ValueError("its aliases expand too far; write them out")
        found = [each for each in _objects_in(documents) if str(each.get("kind")) in kinds]
        if any(isinstance(value, float) and not math.isfinite(value) for value in _values_in(found)):
            raise ValueError("it has a number that is infinite or NaN")
        return [(each["kind"], msgspec.json.encode(_completed(each, namespace))) for each in found]
    except OSError as error:
        raise UserError(f"cannot read {filename}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise UserError(f"{filename} is not a YAML or JSON manifest: {line}{error.problem}") from None
    except (yaml.YAMLError, TypeError, ValueError, RecursionError) as error:
        raise UserError(f"{filename} is not a YAML or JSON manifest: {error}") from None


def _documents(content: bytes) -> list[Any]:
    """YAML is no superset of JSON: it has no tabs."""
    try:
        return [json.loads(content)]
    except ValueError:
        return list(yaml.safe_load_all(content))


def _values_in(value: object) -> Iterator[object]:
    yield value
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ():
        yield from _values_in(each)


def _objects_in(documents: list[Any]) -> Iterator[Json]:
    for document in documents:
        if isinstance(document, dict) and isinstance(document.get("items"), list):
            yield from _objects_in(document["items"])
        elif isinstance(document, list):
            yield from _objects_in(document)
        elif isinstance(document, dict):
            yield document


def _completed(document: Json, namespace: str | None) -> Json:
    metadata = document["metadata"] if isinstance(document.get("metadata"), dict) else {}
    with suppress(KeyError, TypeError):
        # YAML reads Off without quotes as false.
        if (update := document["spec"]["updatePolicy"])["updateMode"] is False:
            update["updateMode"] = UpdateMode.OFF
    return document | {"metadata": metadata | {"namespace": metadata.get("namespace") or namespace or ""}}
