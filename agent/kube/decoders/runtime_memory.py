"""What a container's language runtime was told about memory, which a resize does not change."""

import re
from collections.abc import Iterable

from msgspec import field

from agent.kube.decoding import Shape
from agent.model.quantity import MI

_HEAP_SETTING = re.compile(
    r"(?:-Xmx|-XX:MaxHeapSize=)(?P<java>[0-9]{1,18})(?P<java_unit>[kKmMgGtT]?)\b"
    r"|\bGOMEMLIMIT=[\"']?(?P<go>[0-9]{1,18})(?:(?P<go_unit>[KMGT])iB|B)?(?![\w.])"
    r"|--max[-_]old[-_]space[-_]size[= ](?P<node>[0-9]{1,12})\b"
    r"|\b(?:DOTNET|COMPlus)_GCHeapHardLimit=[\"']?(?:0[xX])?(?P<dotnet>[0-9a-fA-F]{1,15})\b"
)
_SHARE_SETTING = re.compile(
    r"-XX:(?:Max|Min|Initial)RAM(?:Percentage|Fraction)=|--max[-_]old[-_]space[-_]size[-_]percentage\b"
    r"|\b(?:DOTNET|COMPlus)_GCHeapHardLimit(?:SOH|LOH|POH)?Percent=|\bJAVA_MAX_MEM_RATIO=|\bAUTOMEMLIMIT=[\"']?[01.]"
)
_SIZES_ITSELF = re.compile(
    r"(?:^|/bin/|exec |-c |[;&\n]\s{0,40})(?:java|dotnet|node|nodejs) "
    r"|-XX:\+Use(?:ContainerSupport|CGroupMemoryLimitForHeap)"
    r"|\b(?:JAVA_TOOL_OPTIONS|JDK_JAVA_OPTIONS|JAVA_OPTS|NODE_OPTIONS)=|\b(?:DOTNET|COMPlus)_gc"
)
"""Without a heap size, these take a share of the limit."""
_OPTIONS_VARIABLE = re.compile(r"OPTS|OPTIONS|JAVA|JVM|HEAP|MEMLIMIT|^DOTNET_|^COMPlus_")
LIMIT, REQUEST = "limits.memory", "requests.memory"


class _ResourceField(Shape, frozen=True):
    resource: str = ""
    container_name: str = ""


class _Source(Shape, frozen=True):
    resource_field_ref: _ResourceField | None = None


class _DownwardApi(Shape, frozen=True):
    items: tuple[_Source, ...] | None = None


class _Projection(Shape, frozen=True):
    downward_api: _DownwardApi | None = field(default=None, name="downwardAPI")


class _Projected(Shape, frozen=True):
    sources: tuple[_Projection, ...] | None = None


class Volume(_Projection, frozen=True):
    projected: _Projected | None = None


class Variable(Shape, frozen=True):
    name: str = ""
    value: str = ""
    value_from: _Source | None = None


def read_in_variables(container: str, env: Iterable[Variable]) -> set[tuple[str, str]]:
    """Returns what this container's environment takes from the downward API: whose value it is, and which."""
    references = (variable.value_from.resource_field_ref for variable in env if variable.value_from)
    return {(ref.container_name or container, ref.resource) for ref in references if ref}


def read_in_files(volumes: Iterable[Volume]) -> set[tuple[str, str]]:
    """Returns the same for what volumes show."""
    sources = (each for v in volumes for each in (v, *(v.projected.sources or () if v.projected else ())))
    items = (item for each in sources if each.downward_api for item in each.downward_api.items or ())
    references = (item.resource_field_ref for item in items)
    return {(ref.container_name, ref.resource) for ref in references if ref}


def heap_is_share(words: Iterable[str], env: Iterable[Variable]) -> bool:
    return _SHARE_SETTING.search(_text(words, env)) is not None


def sizes_itself(words: Iterable[str], env: Iterable[Variable]) -> bool:
    return _SIZES_ITSELF.search(_text(words, env)) is not None


def hides_options(env: Iterable[Variable]) -> bool:
    indirect = (each for each in env if each.value_from and not each.value_from.resource_field_ref)
    return any(_OPTIONS_VARIABLE.search(variable.name) for variable in indirect)


def heap_bytes(words: Iterable[str], env: Iterable[Variable]) -> int | None:
    """Returns the largest of the settings, because which one wins is up to the image's entry point."""
    return max(map(_bytes, _HEAP_SETTING.finditer(_text(words, env))), default=0) or None


def _text(words: Iterable[str], env: Iterable[Variable]) -> str:
    return " ".join([*words, *(f"{variable.name}={variable.value}" for variable in env), ""])


def _bytes(setting: re.Match[str]) -> int:
    if setting["dotnet"]:
        return int(setting["dotnet"], 16)
    if setting["node"]:
        return int(setting["node"]) * MI
    unit = (setting["java_unit"] or setting["go_unit"] or "B").upper()
    return min(int(setting["java"] or setting["go"]) << 10 * "BKMGT".index(unit), 2**63 - 1)
