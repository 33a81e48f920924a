import pytest


@pytest.fixture(scope="session")
def write(tmp_path_factory):
    """Write text or bytes to a file of the given name and return its path."""
    folder = tmp_path_factory.mktemp("files")

    def write(name, content):
        path = folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
