"""`daemonfit from-vpa`: prints a SizingPolicy for each VerticalPodAutoscaler of a DaemonSet. It writes nothing."""

import asyncio
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import yaml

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
from agent.cli.manifests import DAEMONSET
from agent.kube import paths
from agent.kube.decoders.policies import parse_policy, parse_vpa
from agent.kube.decoding import Shape, decode
from agent.kube.errors import ApiError
from agent.model.errors import UserError
from agent.model.pod import Owner
from agent.model.policy import Policy, UpdateMode, applying
from agent.model.wording import some

KIND = "VerticalPodAutoscaler"
POLICY_CRD = DAEMONSET / "chart/crds/sizingpolicies.yaml"
ALIAS_GROWTH = 10
"""Values for each byte of a file. A few nested YAML aliases can stand for billions."""

Json = dict[str, Any]


class Conversion(NamedTuple):
    policy: Json | None
    notes: list[str]
    failed: bool = False


class _Name(Shape, frozen=True, omit_defaults=True):
    """All of a VPA's metadata that its policy takes over."""

    name: str
    namespace: str = ""


class _Vpa(Shape, frozen=True):
    metadata: _Name
    spec: Json


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="default: every VPA of a DaemonSet")
    files = "read YAML or JSON instead of the cluster; - is stdin; repeatable"
    add_repeatable_argument(parser, "-f", "--filename", parse=str, metavar="FILE", help=files)
    add("--update-mode", choices=[str(mode) for mode in UpdateMode], help="instead of each VPA's own")
    add_cluster_arguments(parser)
    add_home_argument(parser)
    add_output_argument(parser)


def run(args: Namespace) -> int:
    in_files = [raw for filename in args.filename for raw in _read_file(filename, args.namespace)]
    vpas = {_label(raw): raw for raw in (in_files if args.filename else asyncio.run(_read_cluster(args)))}
    if args.names:
        vpas = {label: raw for label, raw in vpas.items() if label.rpartition("/")[2] in args.names}
        if missing := set(args.names) - {label.rpartition("/")[2] for label in vpas}:
            raise UserError(f"there is no {KIND} named {some(missing)}; check the name and --namespace")
    if not vpas:
        raise UserError(f"found no {KIND}" + (f" in {some(args.filename)}" if args.filename else "; try -A"))
    conversions = {label: convert(raw, args.update_mode, named=bool(args.names)) for label, raw in vpas.items()}
    for label, conversion in conversions.items():
        for note in conversion.notes:
            console(stderr=True).print(one_line(f"{label}: {note}"), soft_wrap=True)
    policies = [conversion.policy for conversion in conversions.values() if conversion.policy]
    if args.output == "json":
        print_document({"apiVersion": "v1", "kind": "List", "items": policies}, "json")
    else:
        sys.stdout.write("---\n".join(dump(policy, "yaml") for policy in policies))
    return 1 if not policies or any(conversion.failed for conversion in conversions.values()) else 0


def convert(raw: bytes, mode: str | None, *, named: bool) -> Conversion:
    """A VPA that was not asked for by name is converted only if its target is some kind of DaemonSet."""
    try:
        vpa, active = decode(raw, _Vpa), parse_vpa(raw).active
        target = decode(msgspec.json.encode(vpa.spec.get("targetRef", {})), Owner, "spec.targetRef")
    except ValueError as error:
        return Conversion(None, [f"not converted: {error}"], failed=True)
    if target.kind and not target.kind.endswith("DaemonSet") and not named:
        return Conversion(None, [f"skipped: it targets a {target.kind}"])
    left_out: list[str] = []
    spec = _pruned(vpa.spec, _spec_schema(), "spec", left_out)
    update = spec.get("updatePolicy", {}) | ({"updateMode": mode} if mode else {})
    manifest = {
        "apiVersion": paths.API_VERSION,
        "kind": "SizingPolicy",
        "metadata": vpa.metadata,
        "spec": spec | ({"updatePolicy": update} if update else {}),
    }
    policy = parse_policy(msgspec.json.encode(manifest))
    if policy.error:
        return Conversion(None, [f"not converted: {policy.error}"], failed=True)
    _drop_repeats(spec.get("resourcePolicy", {}).get("containerPolicies", []))
    notes = [f"{field} has no effect here" for field in policy.ignored_fields]
    notes += [f"{field} has no effect here, and is left out" for field in left_out]
    if not update.get("updateMode"):
        notes.append(f"no updateMode means Recreate to VPA, and {policy.mode} here")
    elif policy.mode == UpdateMode.RECREATE and not mode:
        notes.append(f"updateMode {update['updateMode']} never resizes in place; try --update-mode InPlaceOrRecreate")
    boosting = " and no startupBoost" if b"startupBoost" in raw else ""
    if active and isinstance(applying(policy, rival=None), Policy):
        notes.append('the policy changes nothing until this VPA is deleted, or has updateMode "Off"' + boosting)
    return Conversion(manifest, notes)


@cache
def _spec_schema() -> Json:
    [version] = msgspec.yaml.decode(POLICY_CRD.read_bytes())["spec"]["versions"]
    schema: Json = version["schema"]["openAPIV3Schema"]["properties"]["spec"]
    return schema


def _pruned(value: Any, schema: Json, path: str, unknown: list[str]) -> Any:
    """Drops nulls, as the API server does, and the fields that `kubectl apply` would refuse, naming those."""
    if isinstance(value, list) and "items" in schema:
        return [_pruned(item, schema["items"], f"{path}[{index}]", unknown) for index, item in enumerate(value)]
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


def _label(raw: bytes) -> str:
    metadata = msgspec.json.decode(raw).get("metadata") or {}
    return "/".join(str(metadata[key]) for key in ("namespace", "name") if metadata.get(key)) or f"a nameless {KIND}"


async def _read_cluster(args: Namespace) -> list[bytes]:
    async with connect(args) as client:
        try:
            return await client.list(paths.vpas(namespace_of(args)), bytes)
        except ApiError as error:
            if error.status != 404:
                raise
            raise UserError(f"this cluster has no {KIND} API; pass manifests with -f, or check --context") from None


def _read_file(filename: str, namespace: str | None) -> list[bytes]:
    try:
        content = sys.stdin.buffer.read() if filename == "-" else Path(filename).read_bytes()
        documents = list(yaml.safe_load_all(content))
        if any(islice(_values_in(documents), ALIAS_GROWTH * len(content) + 1, None)):
            raise ValueError("its aliases expand too far; write them out")
        found = list(_vpas_in(documents))
        for vpa in found:
            if namespace:
                vpa["metadata"].setdefault("namespace", namespace)
        return [msgspec.json.encode(vpa) for vpa in found]
    except OSError as error:
        raise UserError(f"cannot read {filename}: {error.strerror}") from None
    except (yaml.YAMLError, TypeError, ValueError, RecursionError) as error:
        raise UserError(f"{filename} is not a YAML or JSON manifest: {error}") from None


def _values_in(value: object) -> Iterator[bool]:
    yield True
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ():
        yield from _values_in(each)


def _vpas_in(documents: list[Any]) -> Iterator[Json]:
    for document in documents:
        if isinstance(document, dict) and isinstance(document.get("items"), list):
            yield from _vpas_in(document["items"])
        elif isinstance(document, dict) and document.get("kind") == KIND:
            yield document | ({} if isinstance(document.get("metadata"), dict) else {"metadata": {}})
