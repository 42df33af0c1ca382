"""What a container's language runtime was told about memory, which a resize does not change."""

import re
from collections.abc import Iterable

from agent.kube.decoding import Shape
from agent.model.quantity import MI

_HEAP_SETTING = re.compile(
    r"(?:-Xmx|-XX:MaxHeapSize=)(?P<java>[0-9]{1,18})(?P<java_unit>[kKmMgGtT]?)\b"
    r"|\bGOMEMLIMIT=[\"']?(?P<go>[0-9]{1,18})(?:(?P<go_unit>[KMGT])iB|B)?(?![\w.])"
    r"|--max[-_]old[-_]space[-_]size[= ](?P<node>[0-9]{1,12})\b"
)


class _ResourceField(Shape, frozen=True):
    resource: str = ""
    container_name: str = ""


class _Source(Shape, frozen=True):
    resource_field_ref: _ResourceField | None = None


class Variable(Shape, frozen=True):
    name: str = ""
    value: str = ""
    value_from: _Source | None = None


def memory_limits_read(container: str, env: Iterable[Variable]) -> set[str]:
    """The containers whose memory limit this one's environment takes from the downward API."""
    references = (variable.value_from.resource_field_ref for variable in env if variable.value_from)
    return {ref.container_name or container for ref in references if ref and ref.resource == "limits.memory"}


def heap_bytes(words: Iterable[str], env: Iterable[Variable]) -> int | None:
    """The largest of the settings, because which one wins is up to the image's entry point."""
    text = " ".join([*words, *(f"{variable.name}={variable.value}" for variable in env)])
    return max(map(_bytes, _HEAP_SETTING.finditer(text)), default=0) or None


def _bytes(setting: re.Match[str]) -> int:
    if setting["node"]:
        return int(setting["node"]) * MI
    unit = (setting["java_unit"] or setting["go_unit"] or "B").upper()
    return min(int(setting["java"] or setting["go"]) << 10 * "BKMGT".index(unit), 2**63 - 1)
