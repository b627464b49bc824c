import gc
import json

import pytest
from click.testing import CliRunner

from histostory.cli import main
from histostory.histogram.generate import generate
from histostory.ir import passes
from histostory.ir.verifier import verify


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also the long runs and the slow fits")


def pytest_configure(config):
    config.addinivalue_line("markers", "long: runs only with --long")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        items[:] = [each for each in items if "long" not in each.keywords]


def pytest_collection_finish():
    """Keeps the garbage collector from walking thousands of collected tests again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


class Commands:
    def __call__(self, *words, code=0):
        result = CliRunner(env={"COLUMNS": "80"}).invoke(
            main, list(map(str, words)), catch_exceptions=False
        )
        assert result.exit_code == code, result.output
        return result

    def json(self, *words, code=0):
        return json.loads(self(*words, "--format", "json", code=code).stdout)

    def refuses(self, *words):
        """The message of a command that must end as bad input."""
        result = self(*words, code=2)
        assert not result.stdout
        return result.stderr


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs commands in an empty folder, and checks their exit code."""
    monkeypatch.chdir(tmp_path)
    return Commands()


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """The options for a data set of 20,000 values."""
    folder = tmp_path_factory.mktemp("small")
    generate(size=20_000).save(folder)
    return "--data", folder


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """Builds of host code stay out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True, scope="session")
def verified_passes():
    """Every program that any test compiles is verified after the front end and after each pass."""

    def verifying(apply, before):
        def run(program):
            if before:
                verify(program)
            if (result := apply(program)) is not program:
                verify(result)
            return result

        return run

    with pytest.MonkeyPatch.context() as patch:
        names = "inline promote unroll unroll_by_factors remove_dead_code fold hoist check_shuffles"
        for name in names.split():
            patch.setattr(passes, name, verifying(getattr(passes, name), name == "inline"))
        yield
