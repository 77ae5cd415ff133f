/* kilnd: starts the engines, serves, and stops them. */
#include "server/log.h"
#include "server/server.h"

#include <inttypes.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>

enum { EXIT_USAGE = 2 };

static void prepare_process(void) {
    signal(SIGPIPE, SIG_IGN);
    struct rlimit descriptors;
    if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0) {
        descriptors.rlim_cur = descriptors.rlim_max;
        setrlimit(RLIMIT_NOFILE, &descriptors);
    }
#ifdef M_MMAP_THRESHOLD
    /* Otherwise each large message and reply is mapped afresh, and its page faults cost more than its copy.
     */
    mallopt(M_MMAP_THRESHOLD, 16 << 20);
    mallopt(M_TRIM_THRESHOLD, 32 << 20);
#endif
}

static bool start_engine(server *self, engine *engines, device *target, error *err) {
    if (!target ||
        !engine_start(&engines[target->backend], target, &self->settings, server_completion(self), err))
        return false;
    self->engines[target->backend] = &engines[target->backend];
    self->routes.launch_us[target->backend] = target->launch_us;
    return true;
}

static bool start_engines(server *self, engine *engines, error *err) {
    const config *settings = &self->settings;
    error no_gpu = {.message = "--backend cpu"};
    bool has_gpu =
        settings->backend != CHOOSE_CPU && start_engine(self, engines, device_open_cuda(&no_gpu), &no_gpu);
    if (settings->backend == CHOOSE_CUDA && !has_gpu)
        return FAIL(err, KILN_UNSUPPORTED, "--backend cuda needs a GPU, and none can be used: %s",
                    no_gpu.message);
    if (settings->backend != CHOOSE_CUDA && !start_engine(self, engines, device_open_cpu(), err))
        return false;
    if (has_gpu)
        log_line(LOG_LEVEL_INFO, "backend cuda: %s, %" PRIu64 " streams%s",
                 engines[BACKEND_CUDA].device->name, settings->streams,
                 settings->backend == CHOOSE_AUTO ? "; the cpu takes the requests that it finishes sooner"
                                                  : "");
    else
        log_line(LOG_LEVEL_INFO, "backend cpu: %" PRIu64 " threads, %s; not using a GPU: %s",
                 settings->threads, cpu_level_name(settings->cpu_level), no_gpu.message);
    return true;
}

int main(int argc, char **argv) {
    static server self;
    static engine engines[BACKEND_COUNT];
    config settings = config_defaults();
    address where;
    error err;
    config_outcome outcome = config_parse(&settings, argc, argv, &err);
    if (outcome == CONFIG_DONE)
        return EXIT_SUCCESS;
    if (outcome == CONFIG_REFUSED ||
        !address_resolve(*settings.socket_path ? settings.socket_path : NULL, &where, &err)) {
        log_line(LOG_LEVEL_ERROR, "%s", err.message);
        return EXIT_USAGE;
    }
    log_set_level(settings.log_level);
    prepare_process();
    if (!server_init(&self, &settings, &err)) {
        log_line(LOG_LEVEL_ERROR, "%s", err.message);
        return EXIT_FAILURE;
    }

    bool served = start_engines(&self, engines, &err) && server_run(&self, &where, &err);
    for (int i = 0; i < BACKEND_COUNT; i++)
        if (self.engines[i])
            engine_stop(self.engines[i]);
    server_destroy(&self);

    uint64_t allocations = engines[BACKEND_CUDA].pool.allocations, frees = engines[BACKEND_CUDA].pool.frees;
    if (served)
        log_line(LOG_LEVEL_INFO, "stopped; device allocations %" PRIu64 ", frees %" PRIu64, allocations,
                 frees);
    else
        log_line(LOG_LEVEL_ERROR, "%s", err.message);
    return served && !self.failed && allocations == frees ? EXIT_SUCCESS : EXIT_FAILURE;
}
