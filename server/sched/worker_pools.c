#include "server/sched/worker_pools.h"

#include "server/observe/log.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

bool worker_pools_open(worker_pools *self, size_t slot, error *err) {
    if (worker_pools_at(self, slot))
        return true;
    pthread_mutex_lock(&self->opening);
    device *target = self->devices[slot];
    bool is_open = worker_pools_at(self, slot) ||
                   worker_pool_start(&self->slots[slot], target, tuning_tuner(&self->tuning, target->name),
                                     self->settings, self->done, err);
    atomic_store(&self->is_open[slot], is_open);
    pthread_mutex_unlock(&self->opening);
    return is_open;
}

size_t worker_pools_slot_of(const worker_pools *self, const uint8_t *uuid) {
    for (size_t slot = FIRST_GPU_SLOT; slot < self->slot_count; slot++)
        if (memcmp(uuid, self->devices[slot]->uuid, DEVICE_UUID_BYTES) == 0)
            return slot;
    return CPU_SLOT;
}

static bool is_named(const device *gpu, const char *name) {
    char number[16];
    snprintf(number, sizeof number, "%d", gpu->ordinal);
    return strcmp(name, number) == 0 || strcasecmp(name, device_uuid_text(gpu->uuid).text) == 0;
}

static void add_gpu(worker_pools *self, device *gpu) {
    if (worker_pools_slot_of(self, gpu->uuid) == CPU_SLOT)
        self->devices[self->slot_count++] = gpu;
}

static bool choose_gpus(worker_pools *self, gpu_lister *list_gpus, error *err) {
    size_t count;
    device *gpus = list_gpus(&count, err);
    for (size_t i = 0; !*self->settings->devices && i < count; i++)
        add_gpu(self, &gpus[i]);
    if (count == 0 || !*self->settings->devices)
        return count > 0;
    char names[CONFIG_TEXT_BYTES], *rest;
    memcpy(names, self->settings->devices, sizeof names);
    for (const char *name = strtok_r(names, ", ", &rest); name; name = strtok_r(NULL, ", ", &rest)) {
        size_t i = 0;
        while (i < count && !is_named(&gpus[i], name))
            i++;
        if (i == count)
            return FAIL(err, KILN_BAD_ARGUMENT,
                        "found %s, expected a number from 0 to %zu, or the UUID of a GPU here",
                        strbuf_quote(name, strlen(name)).text, count - 1);
        add_gpu(self, &gpus[i]);
    }
    return true;
}

static bool start_gpus(worker_pools *self, error *err) {
    const char *models[MAX_GPUS];
    for (size_t slot = FIRST_GPU_SLOT; slot < self->slot_count; slot++)
        models[slot - FIRST_GPU_SLOT] = self->devices[slot]->name;
    tuning_start(&self->tuning, self->settings, models, self->slot_count - FIRST_GPU_SLOT);
    if (worker_pools_open(self, FIRST_GPU_SLOT, err))
        return true;
    tuning_stop(&self->tuning);
    return false;
}

static void log_backends(const worker_pools *self, const error *no_gpu) {
    const config *settings = self->settings;
    if (self->slot_count == FIRST_GPU_SLOT) {
        log_line(LOG_LEVEL_INFO, "backend cpu: %" PRIu64 " threads, %s; not using a GPU: %s",
                 settings->threads, cpu_level_name(settings->cpu_level), no_gpu->message);
        return;
    }
    log_line(LOG_LEVEL_INFO, "backend cuda: %s, %" PRIu64 " streams%s", self->devices[FIRST_GPU_SLOT]->name,
             settings->streams,
             settings->backend == CHOOSE_AUTO ? "; the cpu takes the requests that it finishes sooner" : "");
    for (size_t slot = FIRST_GPU_SLOT + 1; slot < self->slot_count; slot++)
        log_line(LOG_LEVEL_INFO, "GPU %d, %s, opens when a client maps its memory",
                 self->devices[slot]->ordinal, self->devices[slot]->name);
}

bool worker_pools_start(worker_pools *self, const config *settings, gpu_lister *list_gpus, completion done,
                        error *err) {
    self->settings = settings;
    self->done = done;
    self->slot_count = FIRST_GPU_SLOT;
    self->devices[CPU_SLOT] = device_open_cpu();
    self->tuning = (tuning){0};
    self->opening = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    error no_gpu = {.message = "--backend cpu"};
    if (settings->backend != CHOOSE_CPU &&
        !(choose_gpus(self, list_gpus, &no_gpu) && start_gpus(self, &no_gpu))) {
        self->slot_count = FIRST_GPU_SLOT;
        if (*settings->devices)
            return FAIL(err, KILN_UNSUPPORTED, "--devices: %s", no_gpu.message);
        if (settings->backend == CHOOSE_CUDA)
            return FAIL(err, KILN_UNSUPPORTED, "--backend cuda needs a GPU, and none can be used: %s",
                        no_gpu.message);
    }
    if (settings->backend != CHOOSE_CUDA && !worker_pools_open(self, CPU_SLOT, err))
        return false;
    for (size_t slot = 0; slot <= FIRST_GPU_SLOT && slot < self->slot_count; slot++)
        self->router.launch_us[self->devices[slot]->backend] = self->devices[slot]->launch_us;
    self->router.threads = (double)settings->threads;
    log_backends(self, &no_gpu);
    return true;
}

void worker_pools_stop(worker_pools *self) {
    for (size_t slot = 0; slot < self->slot_count; slot++)
        if (worker_pools_at(self, slot))
            worker_pool_stop(&self->slots[slot]);
    tuning_stop(&self->tuning);
}
