import pytest

from tests.support.claude import Claude


@pytest.fixture
def claude(home, model):
    """Call `start` or `editor` on it for a session."""
    return Claude(home, model)
