"""Words a failure as one printable line that ends with the remedy. The agent loads this too, so it uses no rich."""

from agent.kube.errors import ApiError
from agent.model.errors import UserError

NO_SUCH_RESOURCE = ("404 page not found", "the server could not find the requested resource")
"""The API server says this of a kind that it does not serve, as opposed to a missing object."""

_CONTROLS = dict.fromkeys(
    [*range(0x0A), *range(0x0B, 0x20), *range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A)]
)


def printable(text: str) -> str:
    """Removes the characters that would let an object's text drive the terminal."""
    return text.translate(_CONTROLS)


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def describe_failure(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, UserError):
        return one_line(str(error))
    if isinstance(error, ApiError):
        return one_line(_describe_refusal(error))
    if isinstance(error, OSError) and error.strerror:
        return one_line(f"{error.filename}: {error.strerror}" if error.filename else error.strerror)
    return one_line(f"unexpected {type(error).__name__}: {error}; please report this as a bug, with the command")


def _describe_refusal(error: ApiError) -> str:
    match error.status:
        case 0:
            return f"cannot reach the API server: {error}; check --kubeconfig, --context and your network"
        case 401:
            return "the API server rejected your credentials; log in again, or check --context"
        case 403:
            return f"{error.message}; ask for that permission, or use another --context"
        case 404 if error.message.startswith(NO_SUCH_RESOURCE):
            return "this cluster lacks daemonfit's CRDs; install the chart, or check --context"
        case 404:
            return f"{error.message}; check the name, --namespace and --context"
        case status if status in (409, 429) or status >= 500:
            return f"the API server answered: {error}; try again"
    return f"the API server refused the request: {error}"
