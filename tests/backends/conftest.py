import shutil

import pytest

pytest.register_assert_rewrite("backends.programs")

from backends.programs import Deployment  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def _programs():
    missing = [name for name in ("otelcol", "prometheus", "promtool") if not shutil.which(name)]
    if missing:
        pytest.fail(f"Not on PATH: {', '.join(missing)}. Run `make test-backends`.", pytrace=False)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """A running Collector and Prometheus. Tests keep apart by naming their own service."""
    deployment = Deployment(tmp_path_factory.mktemp("stack"))
    with deployment.collector(), deployment.prometheus():
        yield deployment
