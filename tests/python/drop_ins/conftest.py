"""Each test's device, with the default client on a daemon that serves it."""

import pytest

import kiln
from kiln._direct_request import DirectRequest
from tests.support import settings
from tests.support.daemon import DaemonRefused


@pytest.fixture(params=["cpu", "cuda"])
def device(request, pool):
    import torch

    if request.param == "cuda" and not torch.cuda.is_available() and not settings.REQUIRE_GPU:
        pytest.skip("PyTorch finds no GPU")
    try:
        daemon = pool.get(request.param)
    except DaemonRefused as refusal:
        if request.param == "cuda" and not settings.REQUIRE_GPU:
            pytest.skip(f"kilnd --backend cuda does not start: {refusal.log.strip()}")
        raise
    torch.manual_seed(0)
    with kiln.Client(daemon.path) as client:
        kiln.use(client)
        yield request.param
        kiln.use(None)


@pytest.fixture
def requests(device, monkeypatch):
    """The parameters of each operator request that the test sends."""
    from kiln.torch import _host

    sent, send, call_directly = [], _host._send, DirectRequest.takes

    def recording(method, parameters, out):
        sent.append(parameters)
        return send(method, parameters, out)

    def recording_if_direct(self, options, inputs, *rest):
        is_direct = call_directly(self, options, inputs, *rest)
        sent.extend([options | inputs] * is_direct)
        return is_direct

    monkeypatch.setattr(_host, "_send", recording)
    monkeypatch.setattr(DirectRequest, "takes", recording_if_direct)
    return sent
