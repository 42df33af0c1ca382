"""Parts of what `daemonfit estimate` prints."""

from agent.model.quantity import MI


def failure(outcome):
    code, out, err = outcome
    assert (code, out, err.count("\n")) == (2, "", 1)
    return err


def totals(report):
    return {part["name"]: part["total"] for part in report["daemonSets"]}


def memory(figures, name):
    return figures[name]["memoryBytes"] / MI


def caveats(report):
    return {
        part["name"]: [each["message"] for each in part["findings"] if each["kind"] == "Caveat"]
        for part in report["daemonSets"]
    }
