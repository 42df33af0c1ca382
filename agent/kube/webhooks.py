"""daemonfit's webhook configurations, and whether the API server really follows them."""

from collections.abc import Collection, Iterable

from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoders.fleet import parse_namespace
from agent.kube.decoding import LabelSelector, Metadata, Shape, decode
from agent.kube.errors import ApiError
from agent.kube.paths import NAMESPACES
from agent.model.daemon_set import DaemonSet
from agent.model.pod import Workload
from agent.model.selector import selects

KINDS = tuple(
    f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations" for kind in ("mutating", "validating")
)
BIRTHS, PROBE = "births.daemonfit.dev", "probe.daemonfit.dev"
PROBE_ANSWER = "the probe has reached the coordinator"


class WebhookService(Shape, frozen=True):
    namespace: str
    name: str
    path: str = "/"
    port: int = 443


class _ClientConfig(Shape, frozen=True):
    service: WebhookService | None = None
    ca_bundle: bytes = b""


class Webhook(Shape, frozen=True):
    client_config: _ClientConfig
    name: str = ""
    namespace_selector: LabelSelector = LabelSelector()
    object_selector: LabelSelector = LabelSelector()

    @property
    def is_narrowed(self) -> bool:
        """The chart sets no selector, but some platforms add one."""
        return self.name != PROBE and bool(
            self.namespace_selector.requirements() or self.object_selector.requirements()
        )


class WebhookConfiguration(Shape, frozen=True):
    metadata: Metadata = Metadata()
    webhooks: tuple[Webhook, ...] = ()


def parse_configuration(raw: bytes) -> WebhookConfiguration:
    return decode(raw, WebhookConfiguration)


async def probe_failure(client: Client, report: str) -> str | None:
    """Returns why the API server could not call the coordinator. Raises ApiError if it did not get as far as trying.

    The probe's webhook sees only this dry run, on any NodeReport, and always refuses it.
    """
    try:
        await client.patch(f"{paths.report(report)}/status", {}, dryRun="All", fieldManager=PROBE)
    except ApiError as error:
        if PROBE_ANSWER in error.message:
            return None
        _, failed, why = error.message.partition(f'failed calling webhook "{PROBE}": ')
        if not failed:
            raise
        return why.removeprefix("failed to call webhook: ")
    return f"it passed over the webhook {PROBE}"


async def passed_over(client: Client, webhooks: Iterable[Webhook], daemon_sets: Collection[DaemonSet]) -> set[Workload]:
    """Returns the DaemonSets whose births or evictions a selector keeps from the coordinator."""
    missed: set[Workload] = set()
    narrowed = [each for each in webhooks if each.is_narrowed]
    spaces = await client.list(NAMESPACES, parse_namespace) if narrowed else []
    for webhook in narrowed:
        of_namespaces, of_objects = webhook.namespace_selector.requirements(), webhook.object_selector.requirements()
        unseen = {each.name for each in spaces if not selects(of_namespaces, each.labels)}
        missed.update(
            each.workload
            for each in daemon_sets
            # An Eviction does not have its pod's labels.
            if each.workload.namespace in unseen
            or not selects(of_objects, each.labels if webhook.name == BIRTHS else {})
        )
    return missed
