from tests.stores.conftest import shared_url  # noqa: F401
