"""How an agent is set up."""

from dataclasses import dataclass
from pathlib import Path

from agent.model.settings import Settings


@dataclass(frozen=True, kw_only=True)
class AgentOptions:
    node_name: str
    cgroup_root: Path
    state_dir: Path
    kubeconfig: str | None = None
    listen: tuple[str | None, int] = ("127.0.0.1", 9642)
    settings: Settings = Settings()  # noqa: RUF009 (frozen)
    dry_run: bool = False
    namespace: str = "daemonfit"
    max_daemon_share: float | None = None
    spend_requested_memory: bool = False
