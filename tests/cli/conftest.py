import pytest

from tests.cli.fake_cluster import serving
from tests.conftest import unavailable
from tests.testbed import Unavailable, programs
from tests.testbed.cache import silent


@pytest.fixture
def fake(tmp_path, capsys):
    with serving(tmp_path, capsys) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def kubectl():
    try:
        return next(path for path in programs.kubernetes("1.34.3", silent) if path.name == "kubectl")
    except Unavailable as reason:
        unavailable(reason)
