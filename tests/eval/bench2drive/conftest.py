import pytest

from tests.eval.bench2drive.samples import write_routes


@pytest.fixture
def routes(tmp_path):
    """A file of ten routes, two for each ability."""
    return write_routes(tmp_path / "routes.xml")


@pytest.fixture(scope="session")
def real(data):
    return data / "bench2drive"


@pytest.fixture(scope="session")
def routes220(real):
    return real / "routes" / "bench2drive220.xml"
