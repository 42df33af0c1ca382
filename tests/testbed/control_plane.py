"""etcd, the API server, the controller manager and the scheduler."""

import json
from typing import Any

from tests.testbed import network
from tests.testbed.api import Api
from tests.testbed.credentials import Credentials
from tests.testbed.namespaces import Daemon
from tests.testbed.sandbox import Sandbox
from tests.testbed.waiting import wait_for

ETCD = "http://127.0.0.1:2379"
START_SECONDS = 180
# A pod that is placed but not yet bound shows its node in status.nominatedNodeName. These are new in 1.34, and off.
NOMINATION_GATES = "--feature-gates=NominatedNodeNameForExpectation=true,ClearingNominatedNodeNameAfterBinding=true"
# MutatingAdmissionPolicy is beta and off in 1.34 and 1.35, and always served from 1.36.
NET_FLAGS = (
    "--feature-gates=MutatingAdmissionPolicy=true",
    "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
)
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "None", "userGroups": ["system:serviceaccounts:kube-system"]},
        {"level": "Metadata", "userGroups": ["system:serviceaccounts"]},
    ],
}


class ControlPlane:
    def __init__(self, sandbox: Sandbox, version: str) -> None:
        self._sandbox = sandbox
        self._gates = [NOMINATION_GATES] if version.startswith("1.34.") else []
        self._net_flags = NET_FLAGS if version.startswith(("1.34.", "1.35.")) else ()
        self._credentials = Credentials(sandbox.directory)
        self._daemons: dict[str, Daemon] = {}
        self._audit_log = sandbox.directory / "audit.log"
        self._inside_kubeconfig = sandbox.directory / "inside.kubeconfig"
        self.kubeconfig = sandbox.directory / "kubeconfig"
        self._credentials.write_kubeconfig(self._inside_kubeconfig, f"https://{network.GATEWAY}:{network.API_PORT}")
        self._credentials.write_kubeconfig(self.kubeconfig, f"https://127.0.0.1:{sandbox.api_port}")
        self.api = Api(sandbox.api_port, self._credentials)

    def start(self) -> None:
        self._start(
            "etcd",
            f"--data-dir={self._sandbox.directory / 'etcd'}",
            f"--listen-client-urls={ETCD}",
            f"--advertise-client-urls={ETCD}",
            "--unsafe-no-fsync",
        )
        self.start_apiserver()
        client = (f"--kubeconfig={self._inside_kubeconfig}", "--leader-elect=false", "--secure-port=0")
        self._start("kube-scheduler", *client, *self._gates)
        self._start(
            "kube-controller-manager",
            *client,
            f"--service-account-private-key-file={self._credentials.service_account_key}",
            f"--root-ca-file={self._credentials.certificate}",
            f"--flex-volume-plugin-dir={self._sandbox.directory / 'volume-plugins'}",  # else made in the host's /usr
            "--kube-api-qps=200",
        )

    def await_controllers(self) -> None:
        self._await("/api/v1/namespaces/default/serviceaccounts/default")
        self._await("/api/v1/namespaces/default/configmaps/kube-root-ca.crt")

    def start_apiserver(self) -> None:
        if "kube-apiserver" in self._daemons:
            return
        policy = self._sandbox.directory / "audit-policy.json"
        policy.write_text(json.dumps(AUDIT_POLICY))
        keys = self._credentials
        self._start(
            "kube-apiserver",
            f"--etcd-servers={ETCD}",
            f"--advertise-address={network.GATEWAY}",
            f"--secure-port={network.API_PORT}",
            f"--tls-cert-file={keys.certificate}",
            f"--tls-private-key-file={keys.serving_key}",
            f"--token-auth-file={keys.tokens}",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={keys.service_account_key}",
            f"--service-account-signing-key-file={keys.service_account_key}",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-cluster-ip-range={network.SERVICE_RANGE}",
            "--allow-privileged",
            "--enable-aggregator-routing",  # sends webhook calls straight to a Service's pods
            "--kubelet-preferred-address-types=InternalIP",
            f"--audit-policy-file={policy}",
            f"--audit-log-path={self._audit_log}",
            "--audit-log-maxsize=100000",
            *self._gates,
            *self._net_flags,
        )
        self._await("/readyz")

    def stop_apiserver(self) -> None:
        if daemon := self._daemons.pop("kube-apiserver", None):
            daemon.kill()

    def audit_events(self) -> list[dict[str, Any]]:
        text = self._audit_log.read_text() if self._audit_log.exists() else ""
        complete_lines = text.split("\n")[:-1]
        # A watch is logged when it starts and again when it ends.
        return list({event["auditID"]: event for event in map(json.loads, complete_lines)}.values())

    def _start(self, program: str, *flags: str) -> None:
        log = self._sandbox.directory / f"{program}.log"
        self._daemons[program] = self._sandbox.namespaces.start(program, *flags, log=log)

    def _await(self, path: str) -> None:
        def answers() -> Any:
            for daemon in self._daemons.values():
                daemon.check_running()
            return self.api.find(path)

        wait_for(answers, START_SECONDS, f"the API server to serve {path}")
