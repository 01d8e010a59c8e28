"""The package works once installed, away from the checkout and with nothing but what it declares."""

import configparser
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.topics import make_texts

ROOT = Path(__file__).parents[1]


def test_every_package_is_listed():
    (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    found = {
        ".".join(path.parent.relative_to(base).parts)
        for base, package in [(ROOT, "lightkern"), (ROOT / "kernels", "lightkern_kernels")]
        for path in (base / package).rglob("*.py")
    }
    assert set(setup["options"]["packages"].split()) == found


def run(*command, folder, **options):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_trains_and_predicts(source, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv.create(tmp_path / "venv", with_pip=True)
    programs = tmp_path / "venv" / ("Scripts" if sys.platform == "win32" else "bin")
    python, lightkern = programs / "python", programs / "lightkern"
    if source == "wheel":
        run("git", "clone", ROOT, "clone", folder=tmp_path)
        run(python, "-m", "pip", "wheel", "--no-deps", "./clone", folder=tmp_path)
        shutil.rmtree(tmp_path / "clone")
    requirement = next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    run(python, "-m", "pip", "install", "--no-compile", requirement, folder=tmp_path)

    def sources(folder):
        return sorted(path.name for path in folder.rglob("*.cu*"))

    (installed,) = (tmp_path / "venv").glob("[Ll]ib/**/site-packages")
    assert sources(installed / "lightkern_kernels") == sources(ROOT / "kernels")
    assert not (installed / "torch").exists()

    texts, labels = make_texts(300)
    (tmp_path / "texts.csv").write_text("text,label\n" + "".join(map("{},{}\n".format, texts, labels)))
    run(lightkern, "doctor", folder=tmp_path)
    run(lightkern, "train", "texts.csv", "--out", "model", folder=tmp_path)
    assert run(lightkern, "predict", "model", folder=tmp_path, input=texts[0]).startswith(f"{labels[0]}\t")
