import pytest

import kiln
from tests.python.client.problems import LABELS, LARGE, SMALL, gradient, logits_of
from tests.python.client.relay import Relay

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("frames", [SMALL, 2 * LARGE])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_results_are_tensors_of_the_inputs_type(cpu_daemon, client, dtype, frames):
    logits = torch.from_numpy(logits_of(frames)).to(dtype).requires_grad_()
    result = client.ctc_loss(
        logits, torch.tensor(LABELS, dtype=torch.int16), [frames] * 2, blank=torch.tensor(0)
    )
    expected = torch.tensor(gradient(cpu_daemon, logits.detach().float().numpy()))
    torch.testing.assert_close(result.grad, expected.to(dtype), rtol=torch.finfo(dtype).eps, atol=1e-5)
    assert isinstance(result.loss, torch.Tensor)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_a_model_writes_where_the_daemon_reads(cpu_daemon, dtype):
    with Relay(cpu_daemon.path) as relay, kiln.Client(relay.path) as client:
        source = torch.from_numpy(logits_of(SMALL)).to(dtype)
        logits = torch.tanh(source, out=client.empty(source.shape, dtype))
        expected = client.ctc_loss(source.tanh(), LABELS).grad
        assert client.ctc_loss(logits, LABELS, out={"grad": logits}).grad is logits
    assert torch.equal(logits, expected)
    assert relay.sent("ctc_loss")[1]["out"]["grad"] == relay.sent("ctc_loss")[1]["logits"]


def test_autograd_notices_an_overwritten_tensor(client):
    logits = torch.from_numpy(logits_of(SMALL)).requires_grad_().tanh()
    client.ctc_loss(logits, LABELS, out={"grad": logits})
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        logits.sum().backward()


def test_results_can_be_asked_for_as_numpy(client):
    logits = torch.from_numpy(logits_of(SMALL))
    loss = client.call("ctc_loss", logits=logits, labels=LABELS, grad=False, as_numpy=True)["loss"]
    assert not isinstance(loss, torch.Tensor)
    assert loss.tolist() == client.ctc_loss(logits, LABELS).loss.tolist()
