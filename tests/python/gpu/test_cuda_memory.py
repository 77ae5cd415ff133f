"""What the exporter assumes of the real driver and of PyTorch's allocators."""

import timeit
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import kiln
from kiln._cuda import release_gpu_memory, shared_exporter
from tests.support.cuda_driver import driver
from tests.support.waiting import eventually

torch = pytest.importorskip("torch")

import kiln.torch  # noqa: E402

MIB = 1 << 20
exporter = shared_exporter()


def exported(tensor):
    export = exporter.export(tensor, reads=True, writes=False)
    exporter.wait(tensor.get_device())
    export.finish(True)
    return export


def regions_of(daemon):
    with daemon.connect() as connection:
        return connection.call("stats").unwrap()["regions"]


def best_box(client, rows):
    return client.nms(rows[:, :4], rows[:, 4], 0.5, max_total=1).indices.item()


def test_only_memory_without_a_handle_is_copied(real_gpu, has_handles):
    tensor = torch.zeros(1000, device=real_gpu)[100:]
    export = exported(tensor)
    assert export.allocation.is_pooled != has_handles
    assert export.allocation.device_uuid == driver().uuid
    if has_handles:
        base = driver().allocation_holding(tensor.data_ptr()).base
        assert (export.allocation.base, export.offset) == (base, tensor.data_ptr() - base)
        assert exported(tensor[1:]).allocation is export.allocation
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(exporter.is_alive, export.allocation).result()
    for name, call in {
        "export": lambda: exporter.export(tensor, reads=True, writes=False).finish(True),
        "wait": lambda: exporter.wait(real_gpu.index),
        "is_alive": lambda: exporter.is_alive(export.allocation),
    }.items():
        print(f"{name}: {min(timeit.repeat(call, number=200, repeat=5)) / 200 * 1e6:.1f} us")


def test_small_allocations_that_share_a_block(gpu_client, real_gpu):
    pointers = [driver().allocate(400) for _ in range(3)]
    for best, pointer in enumerate(pointers):
        interface = {"shape": (20, 5), "typestr": "<f4", "data": (pointer, False), "version": 2}
        rows = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device=real_gpu).zero_()
        rows[best, 4] = 1
        assert rows.data_ptr() == pointer and exported(rows).allocation.is_pooled
        assert best_box(gpu_client, rows) == best
    for pointer in pointers:
        driver().free(pointer)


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


@pytest.mark.parametrize("at_once", [True, False])
def test_freed_memory_is_unmapped_with_no_further_call(
    gpu_daemon, gpu_client, real_gpu, has_handles, at_once
):
    if not (at_once or has_handles):
        pytest.skip("pooled buffers wait for seconds")
    torch.cuda.empty_cache()
    rows = torch.zeros(64 * MIB, device=real_gpu)[:100].view(20, 5)
    best_box(gpu_client, rows)
    mapped = regions_of(gpu_daemon)
    del rows
    torch.cuda.empty_cache()
    if at_once:
        release_gpu_memory()
        assert regions_of(gpu_daemon) < mapped and exporter.pool_stats(0).held_bytes == 0
    assert eventually(lambda: regions_of(gpu_daemon) < mapped)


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
