"""Settings that every test shares."""

import os

import hypothesis
import pytest

hypothesis.settings.register_profile(
    "ulna",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("ulna")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Tests compile afresh, and leave the user's cache alone."""
    os.environ["ULNA_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
