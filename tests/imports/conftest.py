import pytest

import dynamold as dm


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """Read a model from its text, or from its bytes."""

    def read(text, **options):
        path = tmp_path_factory.mktemp("sbml") / "model.xml"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return dm.read_sbml(path, **options)

    return read
