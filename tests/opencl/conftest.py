"""Keeps PoCL cheap, and out of the user's folders."""

import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def _driver_settings(tmp_path_factory):
    os.environ.setdefault("POCL_CACHE_DIR", str(tmp_path_factory.mktemp("pocl")))


# Another test may load the driver first. It would otherwise compile each kernel a second time.
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
os.environ.setdefault("POCL_MAX_PTHREAD_COUNT", "1")
os.environ.setdefault("POCL_CPU_MAX_CU_COUNT", "1")
