import configparser
import os
import shutil
import subprocess
import sys

import pytest

from tests.cuda import ROOT


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the paths are those of Linux")
@pytest.mark.parametrize("extra", ["cuda12", "cuda13"])
def test_extra_holds_all_that_the_gpu_path_loads(tmp_path, extra):
    """It downloads about a gigabyte."""
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    requirements = [*setup["options"]["install_requires"].split(), *setup["options.extras_require"][extra].split()]
    python = tmp_path / "venv" / "bin" / "python"
    try:
        subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-compile", *requirements], check=True)
        environment = os.environ | {"PYTHONPATH": str(ROOT / "kernels")}
        subprocess.run([python, ROOT / "tests" / "cuda" / "installation_checks.py"], env=environment, check=True)
    finally:
        shutil.rmtree(tmp_path / "venv")
