/* kilnd: starts the worker pools, serves, and stops them. */
#include "server/config/command_line.h"
#include "server/observe/log.h"
#include "server/report/stats.h"
#include "server/server.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdlib.h>
#include <sys/resource.h>

enum { EXIT_USAGE = 2 };

static void prepare_process(void) {
    struct rlimit descriptors;
    if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0) {
        descriptors.rlim_cur = descriptors.rlim_max;
        setrlimit(RLIMIT_NOFILE, &descriptors);
    }
#ifdef M_MMAP_THRESHOLD
    /* Without these, malloc maps each large message and reply afresh, and the page faults cost more than
     * the copy. */
    mallopt(M_MMAP_THRESHOLD, 16 << 20);
    mallopt(M_TRIM_THRESHOLD, 32 << 20);
#endif
}

int main(int argc, char **argv) {
    static server self;
    config settings = config_defaults();
    address where;
    error err;
    config_outcome outcome = config_parse(&settings, argc, argv, &err);
    if (outcome == CONFIG_DONE)
        return EXIT_SUCCESS;
    if (outcome == CONFIG_REFUSED || !address_resolve(settings.socket_path, &where, &err)) {
        log_line(LOG_LEVEL_ERROR, "%s", err.message);
        return EXIT_USAGE;
    }
    log_set_level(settings.log_level);
    prepare_process();
    if (!server_init(&self, &settings, &err)) {
        log_line(LOG_LEVEL_ERROR, "%s", err.message);
        return EXIT_FAILURE;
    }

    bool served =
        worker_pools_start(&self.pools, &self.settings, device_list_gpus, server_completion(&self), &err) &&
        server_run(&self, &where, &err);
    worker_pools_stop(&self.pools);
    pool_totals gpus = stats_sum_pools(&self.pools, FIRST_GPU_SLOT, self.pools.slot_count);
    server_destroy(&self);

    if (served)
        log_line(LOG_LEVEL_INFO, "stopped; device allocations %" PRIu64 ", frees %" PRIu64, gpus.allocations,
                 gpus.frees);
    else
        log_line(LOG_LEVEL_ERROR, "%s", err.message);
    return served && !self.failed && gpus.allocations == gpus.frees ? EXIT_SUCCESS : EXIT_FAILURE;
}
