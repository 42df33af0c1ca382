from tests.daemon.conftest import pod

__all__ = ["pod"]
