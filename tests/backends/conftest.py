import shutil

import pytest

pytest.register_assert_rewrite("backends.programs")


@pytest.fixture(scope="session", autouse=True)
def _programs():
    missing = [name for name in ("otelcol", "prometheus", "promtool") if not shutil.which(name)]
    if missing:
        pytest.fail(f"Not on PATH: {', '.join(missing)}. Run `make test-backends`.", pytrace=False)
