"""Why daemonfit changes a pod, or does not.

This is the one table of reasons. The sets in the code come from it, and `make generate` writes docs/reasons.md and the
alerts' selectors from it.
"""

from enum import Enum, StrEnum, auto
from functools import cache


class Kind(StrEnum):
    """What a reason means for the person who reads it."""

    CHANGING = "Changing"
    SETTLED = "Settled"
    WAITING = "Waiting"
    WITHHELD = "Withheld"
    CAPPED = "Capped"
    FAILING = "Failing"


class Alert(StrEnum):
    """The alerts that fire on a lasting reason. A reason has its kind's, unless its row names another."""

    CAPPED = "DaemonfitDaemonCapped"
    FAILING = "DaemonfitResizeFailing"
    START_FAILED = "DaemonfitStartFailed"
    POLICY_UNUSABLE = "DaemonfitPolicyUnusable"
    API_UNREACHABLE = "DaemonfitApiUnreachable"
    LEFT_PAUSED = "DaemonfitLeftPaused"


_ALERT_OF_KIND = {Kind.CAPPED: Alert.CAPPED, Kind.FAILING: Alert.FAILING}


class Trait(Enum):
    """What the decisions need to know of a reason, beyond its kind. Most reasons have none."""

    BY_USAGE = auto()
    """The change follows usage, so a pod that fails after it may have failed because of it."""
    RESCUE = auto()
    """The change raises a memory limit, and cannot wait."""
    UNGOVERNED = auto()
    """No policy sizes the pod, and nothing else claims to."""
    RELEASED = auto()
    """The policy has let go of the pod, which therefore returns to its template."""
    CEILING = auto()
    """The policy sets this cap, so a leak that reaches it is named in its place."""
    SIZED = auto()
    """The pod has the size that it is advised, whether usage or a floor decides that."""
    LASTING_FLOOR = auto()
    """The floor comes from the template, so it holds for as long as the revision does."""
    LACKS_ROOM = auto()
    """The pod would grow if the node had room for it."""
    LANDING = auto()
    """A first pod waits under this reason while its node's other pods arrive."""
    CURED_BY_EVICTION = auto()
    """What blocks the running pod does not block its replacement."""
    FOR_THE_NEXT_POD = auto()
    """The next pod gets the size, so deleting this one has it now."""
    TAKEN_BACK = auto()
    """A resize that fails in this way is undone."""
    LEFT_IN_PLACE = auto()
    """A resize that fails in this way may be in force, and is not undone."""
    ON_THE_WAY = auto()
    """A pod may pass through this reason on its way to a pinned size."""
    UNREACHABLE = auto()
    """A server did not answer, so the attempt is soon made again."""
    HIDES_A_FAILED_START = auto()
    """A container that cannot start leads to this reason, so the failed start is named in its place."""


_SIZED = Trait.SIZED, Trait.HIDES_A_FAILED_START


class Reason(StrEnum):
    """Each row has the name, the kind, what the reason means, what a person can do about it, and any traits."""

    kind: Kind
    meaning: str
    remedy: str
    traits: tuple[Trait | Alert, ...]

    def __new__(
        cls, name: str, kind: Kind = Kind.FAILING, meaning: str = "", remedy: str = "", *traits: Trait | Alert
    ) -> "Reason":
        # The defaults only let `Reason("Grow")`, which looks a reason up, pass the type checker.
        reason = str.__new__(cls, name)
        reason._value_, reason.kind, reason.meaning, reason.remedy, reason.traits = name, kind, meaning, remedy, traits
        return reason

    @property
    def explanation(self) -> str:
        """Says what the reason means and what to do, as the end of a message."""
        return f"{self.meaning}; {self.remedy}" if self.remedy else self.meaning

    @property
    def alert(self) -> Alert | None:
        return next((each for each in self.traits if isinstance(each, Alert)), _ALERT_OF_KIND.get(self.kind))

    # fmt: off
    GROW = "Grow", Kind.CHANGING, "usage or the policy calls for more", "", Trait.BY_USAGE
    SHRINK = "Shrink", Kind.CHANGING, "usage or the policy calls for less", "", Trait.BY_USAGE
    RESCUE = ("Rescue", Kind.CHANGING, "memory was about to reach its limit",
        "if that is frequent, raise the template's limit", Trait.RESCUE)
    OOM_KILLED = "OOMKilled", Kind.CHANGING, "it was killed at its memory limit", "raise the template's", Trait.RESCUE
    LIMIT_LOWERED = ("LimitLowered", Kind.CHANGING,
        "a raised memory limit comes down, because other pods now need that memory",
        "if the daemon needs it, raise the template's request")
    REFERENCE = ("Reference", Kind.CHANGING,
        "an autoscaler samples this pod, so its requests go to the fleet's reference", "", Trait.BY_USAGE)
    RESTORE = "Restore", Kind.CHANGING, "the pod returns to its template's size"

    RIGHT_SIZED = ("RightSized", Kind.SETTLED,
        "the size follows usage and the reserve, and on a tight node the daily peak", "", *_SIZED)
    WAITING_FOR_CPU = ("WaitingForCpu", Kind.SETTLED,
        "it has waited for a core lately, so its CPU request stays above its use", "", *_SIZED)
    CPU_WEIGHT = ("CpuWeight", Kind.SETTLED,
        "it has recurring work, so it keeps part of its template's CPU request as a weight", "", *_SIZED)
    AFTER_OOM_KILL = ("AfterOOMKill", Kind.SETTLED,
        "for a week after a kill, the request covers the memory that was too little", "", *_SIZED)
    WORKING_SET = ("WorkingSet", Kind.SETTLED,
        "the node is short of memory, so the request covers the working set, cache included", "", *_SIZED)
    SIZE_RULE = ("SizeRule", Kind.SETTLED,
        "the fleet's size rule predicts more for this node than it has used so far", "", *_SIZED)
    AFTER_BURST = ("AfterBurst", Kind.SETTLED,
        "a burst far above its usual peak has ended, and stays covered for two warm-ups in case it comes back", "",
        *_SIZED)
    STARTUP_BOOST = ("StartupBoost", Kind.SETTLED, "it still has the CPU that it was given for its start", "",
        Trait.HIDES_A_FAILED_START)
    NO_POLICY = ("NoPolicy", Kind.SETTLED, "no policy covers the DaemonSet", "apply one", Trait.UNGOVERNED,
        Trait.RELEASED)
    MODE_OFF = "ModeOff", Kind.SETTLED, "updateMode is Off", "choose another mode", Trait.UNGOVERNED
    MODE_INITIAL = "ModeInitial", Kind.SETTLED, "only new pods are sized", "roll the DaemonSet, or choose another mode"
    NOT_SELECTED = ("NotSelected", Kind.SETTLED, "the policy's nodeSelector or nodePercentage leaves the node out",
        "widen it", Trait.UNGOVERNED, Trait.RELEASED)
    DRY_RUN = "DryRun", Kind.SETTLED, "the node's agent runs with --dry-run", "remove that flag to let it act"
    PAUSED = ("Paused", Kind.SETTLED, "the fleet or this DaemonSet is paused", "run `daemonfit resume`",
        Alert.LEFT_PAUSED)
    PINNED = ("Pinned", Kind.SETTLED, "`daemonfit pin` holds this size",
        "wait for its end, or run `daemonfit resume NAMESPACE/NAME`", Trait.ON_THE_WAY)
    RESTORED = ("Restored", Kind.SETTLED,
        "the pod has its template's size again, but for requests that cannot be removed", "", Alert.LEFT_PAUSED)
    AUTOSCALER_SAMPLE = ("AutoscalerSample", Kind.SETTLED,
        "an autoscaler may plan new nodes from this pod, so its requests are held", "", Trait.LANDING)
    MIN_ALLOWED = "MinAllowed", Kind.SETTLED, "that is the policy's minAllowed"
    TEMPLATE_LIMIT = ("TemplateLimit", Kind.SETTLED,
        "a limit stays at least the template's, as does a memory request that equals it",
        "set allowLimitsBelowTemplate to go below the template's limit", Trait.LASTING_FLOOR)
    CRITICAL_FLOOR = ("CriticalFloor", Kind.SETTLED,
        "a system-critical pod keeps its template's requests, as does one that may preempt and has no admission net",
        "set a lower minAllowed", Trait.LASTING_FLOOR)
    QOS_CLASS = ("QoSClass", Kind.SETTLED, "the pod must stay in its QoS class",
        "a Guaranteed pod shrinks with allowLimitsBelowTemplate", Trait.LASTING_FLOOR)
    MEMORY_IN_USE = ("MemoryInUse", Kind.SETTLED, "a limit is not cut to near what is in use, cache included",
        "the next pod starts lower")

    NOT_RUNNING = ("NotRunning", Kind.WAITING, "the pod is starting or stopping", "", Trait.ON_THE_WAY,
        Trait.HIDES_A_FAILED_START)
    NO_DATA = ("NoData", Kind.WAITING, "there is no recent reading of its cgroup",
        "if that lasts, check the agent's log and --cgroup-root", Trait.ON_THE_WAY, Trait.HIDES_A_FAILED_START)
    WARMING_UP = ("WarmingUp", Kind.WAITING,
        "it is still starting, or this revision has not been watched for long enough", "", Trait.HIDES_A_FAILED_START)
    COOLDOWN = "Cooldown", Kind.WAITING, "it was resized a short while ago"
    RESIZING = "Resizing", Kind.WAITING, "the kubelet and the kernel have yet to confirm a resize", "", Trait.ON_THE_WAY
    AWAITING_GRANT = ("AwaitingGrant", Kind.WAITING, "the coordinator has been asked for permission to restart the pod",
        "", Trait.ON_THE_WAY)
    NODE_EMPTY = "NodeEmpty", Kind.WAITING, "its need follows the number of pods, and the node has none yet"
    SCHEDULING_BUSY = ("SchedulingBusy", Kind.WAITING,
        "a system-critical pod, or one under an autoscaler, does not grow while pods are arriving", "",
        Trait.LACKS_ROOM, Trait.LANDING, Trait.ON_THE_WAY)

    UNHEALTHY = ("Unhealthy", Kind.WITHHELD, "the pod is not Ready or was killed lately, so nothing shrinks",
        "repair the pod", Trait.HIDES_A_FAILED_START)
    NODE_PRESSURE = ("NodePressure", Kind.WITHHELD,
        "the node is short of that resource, so usage says little about need", "relieve the node")
    DISK_PRESSURE = ("DiskPressure", Kind.WITHHELD,
        "the node is short of disk, so its kubelet admits no resize and no new pod", "free disk space there")
    PID_PRESSURE = ("PIDPressure", Kind.WITHHELD,
        "the node is short of process IDs, so its kubelet admits no resize and no new pod", "end what uses them up")
    SHRINKING_STOPPED = ("ShrinkingStopped", Kind.WITHHELD, "pods failed after they were shrunk",
        "see the policy's status, and set minAllowed")
    SANDBOXED = ("Sandboxed", Kind.WITHHELD,
        "the pod's runtime, such as gVisor or Kata, hides its containers' use from their cgroups", "size it by hand")
    BEST_EFFORT = ("BestEffort", Kind.WITHHELD, "a pod without requests cannot be resized",
        "it gets them at the next rollout (kubectl rollout restart), or by eviction with allowQoSChange")
    RESTART_REQUIRED = ("RestartRequired", Kind.WITHHELD, "its resizePolicy would restart it",
        "wait for the next pod, or set allowContainerRestart", Trait.FOR_THE_NEXT_POD)
    KUBERNETES_VERSION = ("KubernetesVersion", Kind.WITHHELD,
        "in-place resizing needs Kubernetes 1.33, and lowering a memory limit 1.34",
        "upgrade, or wait for the next pod", Trait.CURED_BY_EVICTION)
    MODE_RECREATE = ("ModeRecreate", Kind.WITHHELD, "updateMode Recreate never resizes in place",
        "use InPlaceOrRecreate", Trait.CURED_BY_EVICTION)
    MODE_IN_PLACE = ("ModeInPlace", Kind.WITHHELD, "the mode never evicts",
        "use InPlaceOrRecreate, or wait for the next pod", Trait.FOR_THE_NEXT_POD)
    IN_PLACE_ONLY = ("InPlaceOnly", Kind.WITHHELD, "pods of other daemon controllers are never evicted",
        "change that controller's template")
    GAIN_TOO_SMALL = ("GainTooSmall", Kind.WITHHELD, "the change is not worth a restart", "the next pod gets it",
        Trait.FOR_THE_NEXT_POD)
    EVICTED_RECENTLY = ("EvictedRecently", Kind.WITHHELD, "the daemon has had its one restart of the day on this node",
        "wait, or delete the pod")
    EVICTION_REQUIREMENTS = ("EvictionRequirements", Kind.WITHHELD,
        "the change does not meet evictionRequirements, which also gate resizes", "relax them")
    CRITICAL_POD = "CriticalPod", Kind.WITHHELD, "a system-critical pod is not evicted", "set allowCriticalEviction"
    NODE_DRAINING = ("NodeDraining", Kind.WITHHELD,
        "nothing is evicted on a node that is cordoned, marked for removal or not Ready")
    MIN_REPLICAS = "MinReplicas", Kind.WITHHELD, "fewer than minReplicas pods are Ready", "repair them, or lower it"
    ROLLING_OUT = ("RollingOut", Kind.WITHHELD,
        "the DaemonSet is rolling out, or a newer pod on the node is to replace this one", "let it finish")
    BUDGET_IN_USE = ("BudgetInUse", Kind.WITHHELD, "every maxUnavailable slot waits for a replacement to be Ready",
        "wait, or repair that replacement", Trait.ON_THE_WAY)
    REPLACEMENT_NOT_BETTER = ("ReplacementNotBetter", Kind.WITHHELD,
        "the replacement would not fit, would not get the size, or would have too low a limit", "follow the message")
    DISRUPTION_BUDGET = ("DisruptionBudget", Kind.WITHHELD, "a PodDisruptionBudget refuses",
        "give the DaemonSet one budget, with an integer minAvailable")

    MAX_ALLOWED = ("MaxAllowed", Kind.CAPPED, "the policy allows no more", "raise maxAllowed to let it grow",
        Trait.CEILING)
    MAX_LIMIT = ("MaxLimit", Kind.CAPPED, "the limit is at its ceiling",
        "raise maxLimit, by default four times the template's limit, to let it grow", Trait.CEILING)
    REQUESTS_ONLY = ("RequestsOnly", Kind.CAPPED, "with controlledValues RequestsOnly the limit stays as it is",
        "raise the template's, or use RequestsAndLimits")
    RUNTIME_LIMIT = ("RuntimeLimit", Kind.CAPPED,
        "its runtime was told that it may use that much, or takes its size from the limit or the request",
        "change its heap size, or the template's limit")
    LIMIT_RANGE = ("LimitRange", Kind.CAPPED,
        "a LimitRange allows no other size, or would add its defaults to a pod that is older than it",
        "change it, or roll the DaemonSet")
    NO_ROOM = ("NoRoom", Kind.CAPPED, "the node has no more free room", "move other pods or set allowDisplacement",
        Trait.LACKS_ROOM)
    DAEMON_SHARE = ("DaemonShare", Kind.CAPPED, "the daemons have their whole share of the node",
        "raise the chart's agent.maxDaemonShare, or the daemon's priority", Trait.LACKS_ROOM)
    NODE_CAPACITY = ("NodeCapacity", Kind.CAPPED, "the node can never hold that much",
        "use a larger node or set maxAllowed", Trait.LACKS_ROOM, Trait.TAKEN_BACK)
    NODE_MEMORY = ("NodeMemory", Kind.CAPPED,
        "the node's other memory is in use, requested by applications, or kept for other daemons",
        "move other pods or set allowDisplacement")
    SUSPECTED_LEAK = ("SuspectedLeak", Kind.CAPPED,
        "its memory has risen for hours, or from kill to kill, up to the policy's ceiling",
        "look for a leak, or else raise the ceiling")
    POD_LEVEL_RESOURCES = ("PodLevelResources", Kind.CAPPED,
        "spec.resources stays above its containers' own values, and changes in place only where the cluster allows",
        "lower those values, or wait for the next pod", Trait.CURED_BY_EVICTION)
    NOT_RESTORED = ("NotRestored", Kind.CAPPED, "the template's size no longer fits the node or the pod's use",
        "make room, or correct the template", Alert.LEFT_PAUSED)

    START_FAILED = ("StartFailed", Kind.FAILING,
        "a container cannot start for lack of memory or CPU, and no change is under way",
        "raise the limit that the message names", Alert.START_FAILED)
    INVALID_POLICY = ("InvalidPolicy", Kind.FAILING, "the policy's spec cannot be used",
        "correct the field that is named", Trait.UNGOVERNED, Alert.POLICY_UNUSABLE)
    CONFLICT = ("Conflict", Kind.FAILING, "a second policy or an active VPA targets the DaemonSet",
        "remove one, or set it to Off", Alert.POLICY_UNUSABLE)
    API_UNAVAILABLE = ("ApiUnavailable", Kind.FAILING,
        "a request failed, or the agent's view of the cluster may be out of date",
        "if that lasts, check the API server and the network", Trait.UNREACHABLE, Trait.ON_THE_WAY,
        Alert.API_UNREACHABLE)
    COORDINATOR_UNAVAILABLE = ("CoordinatorUnavailable", Kind.FAILING,
        "the coordinator or its webhook cannot be reached", "check its pods, and the API server's route to them",
        Trait.UNREACHABLE)
    INFEASIBLE = ("Infeasible", Kind.FAILING,
        "the kubelet cannot resize this pod, because of a static CPU or memory manager, or swap",
        "allow eviction, or wait for the next pod", Trait.CURED_BY_EVICTION, Trait.TAKEN_BACK, Trait.ON_THE_WAY)
    DEFERRED = ("Deferred", Kind.FAILING, "the kubelet has no room now, so the resize is taken back",
        "move other pods", Trait.LACKS_ROOM, Trait.TAKEN_BACK, Trait.ON_THE_WAY)
    STUCK = ("Stuck", Kind.FAILING, "a higher limit did not reach the kernel in time",
        "check the kubelet and the container runtime", Trait.CURED_BY_EVICTION, Trait.TAKEN_BACK)
    LIMIT_CUT_FAILED = ("LimitCutFailed", Kind.FAILING, "a lower limit did not apply, and was taken back", "",
        Trait.TAKEN_BACK)
    UNVERIFIED = ("Unverified", Kind.FAILING, "the status and the kernel do not confirm the size",
        "check the kubelet, NRI plugins, and quantities with fractional bytes such as 0.2Gi", Trait.LEFT_IN_PLACE)
    POD_CGROUP_STALE = ("PodCgroupStale", Kind.FAILING,
        "the pod's own cgroup kept its old limit, so the limit is nudged",
        "if that fails and the pod is not evicted, delete it", Trait.LEFT_IN_PLACE, Trait.ON_THE_WAY)
    QUOTA = "Quota", Kind.FAILING, "a ResourceQuota is used up", "raise it"
    FORBIDDEN = ("Forbidden", Kind.FAILING, "RBAC or an admission policy refuses, or another webhook rewrote a resize",
        "apply the chart again, or exempt the agent from that policy or webhook")
    REJECTED = ("Rejected", Kind.FAILING,
        "the request is invalid, as any is for more than a limit that is written as 0",
        "leave that limit out, or follow the message")
    # fmt: on


@cache
def reasons(*marks: Kind | Trait | Alert) -> frozenset[Reason]:
    """Returns the reasons that have any of these kinds, traits or alerts."""
    return frozenset(each for each in Reason if not {each.kind, each.alert, *each.traits}.isdisjoint(marks))


def kind_of(reason: str) -> Kind | None:
    """Returns None for a reason that only another version knows, as a report may have."""
    try:
        return Reason(reason).kind
    except ValueError:
        return None


CHANGES = reasons(Kind.CHANGING)
"""In a report, every other reason is a hold."""
ROUTINE = reasons(Kind.SETTLED, Kind.WAITING)
"""These holds call for nobody's attention, and so get no Kubernetes Event."""
OBSTACLES = reasons(Kind.WITHHELD, Kind.CAPPED, Kind.FAILING)
