"""E2B's own SDKs, unchanged, against `mayfly serve --emulate`."""

import pytest
from support.cli import Mayfly
from support.e2b import served_sdks


@pytest.fixture(scope="module")
def sdks(tmp_path_factory):
    with served_sdks(Mayfly(tmp_path_factory.mktemp("e2b")), "--emulate") as served:
        yield served


def test_the_readmes_example(sdks):
    assert sdks.run_readme() == "42\n"


@pytest.mark.parametrize("version", ["newest", pytest.param("2.52", marks=pytest.mark.slow)])
def test_every_method_that_is_served(sdks, version):
    assert "pass 15\n" in sdks.run_suite(version)
