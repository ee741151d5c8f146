import functools
import gc
import ssl

import pytest


@pytest.fixture(scope="module", autouse=True)
def quick_set_up():
    """Spare each call the loading of certificates, and the collector the runtimes' modules."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ssl, "create_default_context", functools.cache(ssl.create_default_context))
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        gc.freeze()
        yield
        gc.unfreeze()
