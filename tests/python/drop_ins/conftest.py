"""Each test's device, and the default client: embedded, or of a daemon that serves the device."""

import pytest

import kiln
from tests.support import settings
from tests.support.daemon import DaemonRefused


@pytest.fixture(params=["in-process", "daemon"])
def way(request):
    return request.param


@pytest.fixture(params=["cpu", "cuda"])
def device(request, pool, way):
    import torch

    if request.param == "cuda" and not torch.cuda.is_available() and not settings.REQUIRE_GPU:
        pytest.skip("PyTorch finds no GPU")
    try:
        client = kiln.embedded() if way == "in-process" else kiln.Client(pool.get(request.param).path)
    except DaemonRefused as refusal:
        if request.param == "cuda" and not settings.REQUIRE_GPU:
            pytest.skip(f"kilnd --backend cuda does not start: {refusal.log.strip()}")
        raise
    torch.manual_seed(0)
    # Both sides then keep float32's precision. tests/python/gpu has the tests of TF32.
    with client, torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        kiln.use(client)
        yield request.param
        kiln.use(None)
        client.synchronize()


@pytest.fixture
def requests(device, monkeypatch):
    """The parameters of each call that the test makes."""
    from kiln.torch import _host

    class Recorder:
        def __getattr__(self, name):
            def record(method, parameters, *rest):
                sent.append(dict(parameters))
                return getattr(session, name)(method, parameters, *rest)

            return record

    sent, session = [], kiln.default_client()._session
    monkeypatch.setattr(_host, "default_client", lambda: type("Recording", (), {"_session": Recorder()}))
    return sent
