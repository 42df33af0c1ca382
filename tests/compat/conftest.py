import json
import subprocess
import sys

import pytest

from tests.compat import surface
from tests.compat.releases import RELEASES, release_source
from tests.conftest import unavailable
from tests.testbed import Unavailable


@pytest.fixture(scope="session", params=RELEASES)
def released(request):
    """A release's surface, as its own code shows it."""
    try:
        source = release_source(request.param)
    except Unavailable as reason:
        unavailable(reason)
    return json.loads(subprocess.check_output([sys.executable, surface.__file__], cwd=source))
