"""Installs fedvul-scan as a user would, outside the checkout, and holds it to the full install's findings."""

import shutil
import sys
from importlib.metadata import distributions

import pytest

from tests.scan.test_independence import HEAVY, INSTALL, REFUSALS, SCANS, SOURCES
from tests.test_installs import ROOT, call, packages

pytestmark = pytest.mark.installs


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A git repository of the two folders that the small distribution is made from."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("fedvul", "scanner"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", "build", "*.egg-info"))
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for words in (["init"], ["add", "."], [*author, "commit", "-m", "Start"]):
        call("git", *words, folder=folder)
    return folder


@pytest.fixture(scope="module")
def small(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    call(sys.executable, "-m", "build", "--outdir", folder, source / "scanner", folder=folder)  # by way of the sdist
    call(sys.executable, "-m", "venv", folder / "venv")
    call(folder / "venv/bin/pip", "install", "--constraint", ROOT / "constraints.txt", *folder.glob("*.whl"))
    yield folder / "venv"
    shutil.rmtree(folder)


def test_it_takes_under_200_megabytes_with_pip_and_bytecode(small):
    assert sum(path.lstat().st_blocks * 512 for path in small.rglob("*")) < 200e6
    names = {one.name for one in distributions(path=[str(packages(small))])}
    assert "fedvul-scan" in names and not names & {"fedvul", "scikit-learn", *HEAVY}


@pytest.mark.parametrize("words", [[], *SCANS])
def test_it_gives_the_same_findings(small, words, tmp_path):
    commands = ([small / "bin/fedvul"], [sys.executable, "-m", "fedvul"])
    own, full = (call(*command, "scan", *SOURCES, *words, "--no-cache", folder=tmp_path).stdout for command in commands)
    assert own == full and "example.c" in own


@pytest.mark.parametrize("cause", REFUSALS)
def test_it_says_what_needs_the_full_install(small, cause, tmp_path):
    (line,) = call(small / "bin/fedvul", *REFUSALS[cause], folder=tmp_path, status=2).stderr.splitlines()
    assert cause in line and line.endswith(INSTALL)


def test_it_installs_from_a_git_url(small, source, tmp_path):
    layer = tmp_path / "venv"  # It sees the other environment's packages, but has its own fedvul.
    call(sys.executable, "-m", "venv", "--without-pip", layer)
    (packages(layer) / "small.pth").write_text(str(packages(small)))
    url = f"git+{source.as_uri()}#subdirectory=scanner"
    call(layer / "bin/python", "-m", "pip", "install", "--ignore-installed", "--no-deps", "--no-compile", url)
    own, wheel = ({path.relative_to(top) for path in top.rglob("*.*") if path.suffix != ".pyc"} for top in (
        packages(layer) / "fedvul", packages(small) / "fedvul"
    ))  # fmt: skip
    assert own == wheel and "scan" in call(layer / "bin/fedvul", "--help", folder=tmp_path).stdout
