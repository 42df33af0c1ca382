"""The report's page, laid out by a real Chromium."""

import html
import json
import re

from tests.conftest import unavailable
from tests.fleet.history.months import Machine, daemon_set, entry, recorded, serve
from tests.testbed import Unavailable
from tests.testbed.browser import chromium
from tests.testbed.cache import silent
from tests.testbed.commands import run

# The page has no script of its own, so one around it does the clicking.
FRAME = """<iframe width=360 height=800 src=page.html onload="
const page = this.contentDocument, rows = [...page.querySelectorAll('details.row')];
const top = row => row.getBoundingClientRect().top, seen = {};
for (const choice of page.querySelectorAll('input')) {
  choice.click();
  seen[choice.value] = rows.toSorted((a, b) => top(a) - top(b)).map(row => row.querySelector('.name').innerText);
}
seen.colour = page.defaultView.getComputedStyle(page.querySelector('.row .harm')).color;
seen.folded = rows.every(row => row.offsetHeight < 100);
rows.forEach(row => row.open = true);
seen.width = page.documentElement.scrollWidth;
seen.trends = [...page.querySelectorAll('figure .recommended')].filter(line => line.getBBox().width > 400).length;
document.title = JSON.stringify(seen)"></iframe>"""


def test_forty_daemonsets_sort_fold_and_fit_a_phone(fake, tmp_path):
    try:
        browser = chromium(silent)
    except Unavailable as reason:
        unavailable(f"no browser here: {reason}")
    needs = {f"daemon-{n:02}": 800 - 19 * n for n in range(40)}
    fleet = [Machine("node", *(entry(need, name=name, kills=int(name[-2:] == "07")) for name, need in needs.items()))]
    sets = [daemon_set(name=name) for name in needs]
    serve(fake, fleet, [recorded(ago, fleet, sets) for ago in (1, 2)], sets)
    (tmp_path / "page.html").write_text(fake.run("report", "-o", "html", "--cpu-price=1", "--memory-price=1")[1])
    (frame := tmp_path / "frame.html").write_text(FRAME)
    flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --allow-file-access-from-files"
    offline, profile = "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"
    dom = run(*browser, *flags.split(), offline, profile, "--dump-dom", frame.as_uri()).stdout
    seen = json.loads(html.unescape(re.search("<title>(.*?)</title>", dom)[1]))
    by_name = [name.split()[0].removeprefix("logging/") for name in seen["name"]]
    assert by_name == list(needs) and seen["saving"] == seen["name"][::-1]
    assert seen["harm"][0] == "logging/daemon-07 1 OOM kill"
    assert seen["colour"] == "rgb(180, 35, 24)"
    assert (seen["folded"], seen["trends"]) == (True, 80) and seen["width"] <= 360
