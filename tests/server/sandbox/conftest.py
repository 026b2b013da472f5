import pytest

from tests.support.sandbox import sandboxed


@pytest.fixture
def boxed(home):
    home.environment |= {"OWNERS_VARIABLE": "private", "SSH_AUTH_SOCK": "/tmp/agent.sock"}
    (home.root / ".ssh").mkdir()
    (home.root / ".ssh" / "id").write_text("a private key")
    return sandboxed(home)
