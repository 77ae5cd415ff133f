// kiln_gpu_probe: what the first GPU can do at best, with no kilnd involved. Prints a name and a figure a
// line.
#include "proto/clock.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vector>

namespace {

constexpr unsigned THREADS = 256, WARP = 32, CHAINS = 8, ROUNDS = 8192, LATTICE_STEPS = 50000;
constexpr unsigned TRIALS = 5, LAUNCHES = 300;
constexpr size_t DEVICE_BYTES = 512 << 20, HOST_BYTES = 64 << 20;
constexpr double PATIENCE_US = 20e6;

__global__ void raise_flag(volatile unsigned *flag, unsigned value) {
    *flag = value;
}

__global__ void copy_vectors(const uint4 *from, uint4 *to) {
    const size_t i = size_t{blockIdx.x} * THREADS + threadIdx.x;
    to[i] = from[i];
}

// The memory holds zeros, so nothing is written.
__global__ void read_vectors(const uint4 *from, uint4 *to) {
    const size_t i = size_t{blockIdx.x} * 2 * THREADS + threadIdx.x;
    const uint4 a = from[i], b = from[i + THREADS];
    if (a.x | a.y | a.z | a.w | b.x | b.y | b.z | b.w)
        *to = a;
}

// A lattice's step is at least a shuffle for the neighbour's value, an add and a multiply.
__global__ void step_lattice(float weight, float *out) {
    float value = threadIdx.x;
#pragma unroll 16
    for (unsigned step = 0; step < LATTICE_STEPS; step++)
        value = fmaf(__shfl_up_sync(~0U, value, 1), weight, value * weight);
    out[threadIdx.x] = value;
}

__global__ void multiply_and_add(float factor, float *out) {
    float sums[CHAINS], total = 0;
    for (unsigned chain = 0; chain < CHAINS; chain++)
        sums[chain] = threadIdx.x + chain;
#pragma unroll 32
    for (unsigned round = 0; round < ROUNDS; round++)
        for (float &sum : sums)
            sum = fmaf(sum, factor, 1.0F);
    for (float sum : sums)
        total += sum;
    out[threadIdx.x] = total;
}

// Shared memory and the first-level cache are the same hardware.
__global__ void read_shared(float *out) {
    __shared__ volatile float values[CHAINS * THREADS];
    float total = 0;
    for (unsigned chain = 0; chain < CHAINS; chain++)
        values[chain * THREADS + threadIdx.x] = chain;
#pragma unroll 32
    for (unsigned round = 0; round < ROUNDS; round++)
        total += values[round % CHAINS * THREADS + threadIdx.x];
    out[threadIdx.x] = total;
}

void check(cudaError_t status) {
    if (status == cudaSuccess)
        return;
    std::fprintf(stderr, "kiln_gpu_probe: %s\n", cudaGetErrorString(status));
    std::exit(1);
}

template <typename Condition> void spin_until(Condition holds) {
    for (const uint64_t start = now_ns(); !holds();)
        if (microseconds_since(start) > PATIENCE_US)
            check(cudaErrorTimeout);
}

// Times several kernels in a row by the GPU's own clock, so that launching does not count.
template <typename Work> double best_seconds(unsigned repeats, Work enqueue) {
    cudaEvent_t start, end;
    check(cudaEventCreate(&start));
    check(cudaEventCreate(&end));
    float best_ms = INFINITY, ms;
    for (unsigned trial = 0; trial < TRIALS; trial++) {
        enqueue();
        check(cudaEventRecord(start));
        for (unsigned i = 0; i < repeats; i++)
            enqueue();
        check(cudaEventRecord(end));
        check(cudaEventSynchronize(end));
        check(cudaGetLastError());
        check(cudaEventElapsedTime(&ms, start, end));
        best_ms = std::min(best_ms, ms);
    }
    return best_ms / 1e3 / repeats;
}

template <typename Work> double median_us(Work work) {
    std::vector<double> times(LAUNCHES);
    for (double &time : times) {
        const uint64_t start = now_ns();
        work();
        time = microseconds_since(start);
    }
    std::sort(times.begin(), times.end());
    return times[LAUNCHES / 2];
}

// The quickest way to learn that a kernel has run is to poll host memory that it writes.
class Launcher {
  public:
    Launcher() {
        check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        check(cudaHostAlloc(&flag, sizeof *flag, cudaHostAllocMapped));
        *flag = 0;
    }

    void launch_and_wait() {
        raise_flag<<<1, 1, 0, stream>>>(flag, ++launches);
        spin_until([&] { return *static_cast<volatile unsigned *>(flag) == launches; });
    }

  private:
    cudaStream_t stream;
    unsigned *flag, launches = 0;
};

void report(const char *name, double value) {
    std::printf("%s %.6g\n", name, value);
}

void probe_memory(uint4 *device) {
    uint4 *host, *second = device + DEVICE_BYTES / sizeof *device;
    check(cudaHostAlloc(&host, HOST_BYTES, cudaHostAllocMapped));
    std::fill_n(host, HOST_BYTES / sizeof *host, uint4{});
    const auto blocks = [](size_t bytes) { return static_cast<unsigned>(bytes / sizeof(uint4) / THREADS); };
    const auto by_engine = [](void *to, const void *from, size_t bytes) {
        return best_seconds(4, [=] { check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault)); });
    };
    const auto reading = [&](const uint4 *from, size_t bytes) {
        return best_seconds(4, [&] { read_vectors<<<blocks(bytes) / 2, THREADS>>>(from, second); });
    };
    const double copying =
        best_seconds(4, [&] { copy_vectors<<<blocks(DEVICE_BYTES), THREADS>>>(device, second); });
    report("pcie_bytes_per_second",
           HOST_BYTES / std::min(by_engine(device, host, HOST_BYTES), reading(host, HOST_BYTES)));
    report("device_copy_bytes_per_second",
           2 * DEVICE_BYTES / std::min(by_engine(second, device, DEVICE_BYTES), copying));
    report("device_read_bytes_per_second", DEVICE_BYTES / reading(device, DEVICE_BYTES));
}

void probe_multiprocessors(float *out) {
    int processors, cache_bytes;
    check(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, 0));
    check(cudaDeviceGetAttribute(&cache_bytes, cudaDevAttrL2CacheSize, 0));
    const unsigned blocks = 24 * processors;
    const double rounds = double{ROUNDS} * THREADS * blocks;
    report("device_cache_bytes", cache_bytes);
    report("lattice_step_us",
           1e6 * best_seconds(1, [&] { step_lattice<<<1, WARP>>>(0.5F, out); }) / LATTICE_STEPS);
    report("device_multiply_adds_per_second",
           rounds * CHAINS / best_seconds(2, [&] { multiply_and_add<<<blocks, THREADS>>>(0.5F, out); }));
    report("shared_bytes_per_second",
           rounds * sizeof(float) / best_seconds(2, [&] { read_shared<<<blocks, THREADS>>>(out); }));
}

enum Turn { STARTING, PARENT, CHILD, OVER };

void take_turns_as_child(std::atomic<Turn> &turn) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    Launcher launcher;
    for (Turn now = CHILD; now == CHILD;) {
        launcher.launch_and_wait();
        turn = PARENT;
        while ((now = turn) == PARENT)
            continue;
    }
}

// A round, in which each process runs once, is two launches and two switches.
void probe_launches(std::atomic<Turn> &turn) {
    Launcher launcher;
    spin_until([&] { return turn == PARENT; });
    const double both_us = median_us([&] {
        launcher.launch_and_wait();
        turn = CHILD;
        spin_until([&] { return turn == PARENT; });
    });
    turn = OVER;
    double alone_us = INFINITY;
    wait(nullptr);
    for (unsigned trial = 0; trial < TRIALS; trial++)
        alone_us = std::min(alone_us, median_us([&] { launcher.launch_and_wait(); }));
    report("launch_us", alone_us);
    report("switch_us", std::max(both_us / 2 - alone_us, 0.0));
}

} // namespace

int main() {
    void *shared =
        mmap(nullptr, sizeof(std::atomic<Turn>), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    // The fork comes before CUDA starts, as a child that is forked later cannot use CUDA.
    const pid_t child = shared == MAP_FAILED ? -1 : fork();
    if (child < 0) {
        std::perror("kiln_gpu_probe");
        return 1;
    }
    auto &turn = *static_cast<std::atomic<Turn> *>(shared);
    if (child == 0) {
        take_turns_as_child(turn);
        return 0;
    }
    probe_launches(turn);
    uint4 *device;
    check(cudaMalloc(&device, 2 * DEVICE_BYTES));
    check(cudaMemset(device, 0, 2 * DEVICE_BYTES));
    probe_memory(device);
    probe_multiprocessors(reinterpret_cast<float *>(device));
}
