"""A seeded sample of the damaged copies. It has its own process, which is small enough to fork."""

import os
import re
import subprocess
import sys

import pytest
from fuzz.seeds import FORMATS

from support.needs import ROOT


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork and a limit on address space")
@pytest.mark.parametrize("format", FORMATS)
def test_a_damaged_copy_runs_or_is_refused(format):
    path = os.pathsep.join([str(ROOT / "tests"), *filter(None, [os.environ.get("PYTHONPATH")])])
    result = subprocess.run(
        [sys.executable, "-m", "fuzz.damage", "40", format],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert set(re.findall(r"'(\w+)': ", result.stdout)) == {"ran", "refused"}
