"""What the exporter assumes of the real driver and of PyTorch's allocators."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import kiln
from kiln._cuda import release_gpu_memory, shared_exporter

torch = pytest.importorskip("torch")

import kiln.torch  # noqa: E402

MIB = 1 << 20
exporter = shared_exporter()


def regions_of(daemon):
    with daemon.connect() as connection:
        return connection.call("stats").unwrap()["regions"]


def best_box(client, rows):
    return client.nms(rows[:, :4], rows[:, 4], 0.5, max_total=1).indices.item()


def test_new_memory_at_an_old_address(gpu_client, real_gpu):
    addresses = set()
    for best in range(10):
        rows = torch.zeros(16 * MIB, device=real_gpu)[:100].view(20, 5)
        rows[best, 4] = 1
        assert best_box(gpu_client, rows) == best
        addresses.add(rows.data_ptr())
        del rows
        torch.cuda.empty_cache()
    print(f"10 allocations had {len(addresses)} addresses")


def test_the_daemon_keeps_none_of_pytorch_s_memory_alive(gpu_daemon, gpu_client, real_gpu):
    release_gpu_memory()
    best_box(gpu_client, torch.zeros(64 * MIB, device=real_gpu)[:100].view(20, 5))
    assert regions_of(gpu_daemon) > 0
    assert 0 < exporter.pool_stats(0).held_bytes <= 8 * MIB
    release_gpu_memory()
    assert regions_of(gpu_daemon) == exporter.pool_stats(0).held_bytes == 0


def test_a_graph_capture_is_refused_and_survives(gpu_client, real_gpu):
    rows, graph = torch.zeros(20, 5, device=real_gpu), torch.cuda.CUDAGraph()
    best_box(gpu_client, rows.add_(0))
    with torch.cuda.graph(graph):
        rows.add_(1)
        with pytest.raises(kiln.Unsupported, match="CUDA graph"):
            gpu_client.nms(rows[:, :4], rows[:, 4], 0.5)
        with pytest.raises(kiln.Unsupported, match="CUDA graph"):
            kiln.torch.nms(rows[:, :4], rows[:, 4], 0.5)
        with ThreadPoolExecutor(1) as sweeper:
            sweeper.submit(exporter.release_memory).result()
    graph.replay()
    assert (rows == 1).all()
