import pytest


@pytest.fixture(params=["sqlite", "postgres"])
def store_url(request, store_url):
    """Every end-to-end test runs on both stores, unless it parametrises this itself."""
    if request.param == "sqlite":
        return store_url
    return request.getfixturevalue("postgres").new_database()
