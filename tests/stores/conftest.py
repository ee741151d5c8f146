import pytest


@pytest.fixture(params=["sqlite", "redis", "cluster"])
def shared_url(request, tmp_path):
    """Each store that several processes can share."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/cache.db"
    return request.getfixturevalue(f"{request.param}_url")
