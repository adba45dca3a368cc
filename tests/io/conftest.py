import pytest


@pytest.fixture
def write_lines(write_file):
    """Return a function that writes text in which | denotes a line break."""
    return lambda text, name="t.csv": write_file(text.replace("|", "\n"), name)
