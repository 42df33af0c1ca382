"""Writes docs/reasons.md and the alerts' selectors from the table of reasons."""

import re
from pathlib import Path

from agent.model.reason import Alert, Kind, Reason, reasons

PROJECT = Path(__file__).parents[2]
PAGE = PROJECT / "docs/reasons.md"
ALERTS = PROJECT / "daemonset/chart/monitoring/alerts.yaml"

INTRODUCTION = """\
<!-- `make generate` writes this page from agent/model/reason.py. -->
# Reasons

Every change, and every decision not to change, has a reason. `daemonfit explain`, `/status`, the audit log and the
NodeReport show it, with a message that gives the figures. Its kind tells you whether to act.
"""
KINDS = {
    Kind.CHANGING: ("The pod is being resized", "No"),
    Kind.SETTLED: ("The pod has the size that its policy and your orders call for", "No"),
    Kind.WAITING: ("The hold ends by itself", "No"),
    Kind.WITHHELD: ("A change would be unsafe, or needs a restart that is not allowed", "Only if you want it now"),
    Kind.CAPPED: ("A bound keeps the pod from the size that it needs", "Yes, if the daemon is short"),
    Kind.FAILING: ("Something that should work does not", "Yes"),
}
CLOSING = """\
The last three kinds get a Kubernetes Event on the pod, and the last two an [alert](monitoring.md#alerts) if they last.
Most remedies below name a [policy field](policy.md).
"""
# Fields, values and flags are set as code, where the text has not done so itself.
CODE = re.compile(
    r"(`[^`]+`)|(--[a-z-]+|\b[a-z]+\.[a-z]\w+|\b[a-z]+[A-Z]\w+|\b(?:In|Requests)[A-Z]\w+|kubectl [a-z ]+)"
)


def cell(text):
    marked = CODE.sub(lambda found: found[1] or f"`{found[2]}`", text)
    return marked[:1].upper() + marked[1:]


def page():
    lines = [INTRODUCTION, "| Kind | Meaning | Need you act? |", "|---|---|---|"]
    lines += [f"| [{kind}](#{kind.lower()}) | {' | '.join(KINDS[kind])} |" for kind in Kind]
    lines += ["", CLOSING]
    for kind in Kind:
        lines += [f"## {kind}\n", "| Reason | Meaning | Remedy |", "|---|---|---|"]
        nothing = "Wait" if kind == Kind.WAITING else "None"
        of_kind = (each for each in Reason if each.kind == kind)
        lines += [*(f"| `{each}` | {cell(each.meaning)} | {cell(each.remedy) or nothing} |" for each in of_kind), ""]
    return "\n".join(lines)


def alerts():
    text = ALERTS.read_text()
    for alert in Alert:
        names = "|".join(each for each in Reason if each in reasons(alert))
        text, found = re.subn(rf'(alert: {alert}\n(?:(?!alert:).)*?reason=~")[^"]*', rf"\g<1>{names}", text, flags=re.S)
        assert found == 1, f"{ALERTS.name} needs a rule {alert} with a selector reason=~"
    return text


GENERATED = {PAGE: page, ALERTS: alerts}

if __name__ == "__main__":
    for path, generate in GENERATED.items():
        path.write_text(generate())
