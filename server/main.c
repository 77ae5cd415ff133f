/* kilnd: starts the worker pools, serves, and stops them. */
#include "kernels/common/portable.h"
#include "server/config/command_line.h"
#include "server/observe/log.h"
#include "server/report/stats.h"
#include "server/server.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

enum { EXIT_USAGE = 2 };

/* A client past the limit on descriptors would wait unanswered, so the limit on connections has to be lower.
 * The rest is for the daemon's own files, the GPU's driver and the descriptors that clients send. */
static void fit_connections(config *settings) {
    enum { OTHER_DESCRIPTORS = 256 };
    struct rlimit descriptors;
    if (getrlimit(RLIMIT_NOFILE, &descriptors) != 0)
        return;
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){descriptors.rlim_max, descriptors.rlim_max}) == 0)
        descriptors.rlim_cur = descriptors.rlim_max;
    uint64_t limit = descriptors.rlim_cur, fitting = limit - LESSER(OTHER_DESCRIPTORS, limit * 3 / 4);
    if (settings->max_connections <= fitting)
        return;
    log_line(LOG_LEVEL_WARNING,
             "max-connections is lowered from %" PRIu64 " to %" PRIu64
             ", since the process may have only %" PRIu64 " descriptors",
             settings->max_connections, fitting, limit);
    settings->max_connections = fitting;
}

static int list_gpus(void) {
    size_t count;
    error err;
    const device *gpus = device_list_gpus(&count, &err);
    for (size_t i = 0; i < count; i++)
        printf("%d %s %s\n", gpus[i].ordinal, device_uuid_text(gpus[i].uuid).text, gpus[i].name);
    if (count == 0)
        log_line(LOG_LEVEL_ERROR, "%s", err.message);
    return count > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

static void prepare_process(config *settings) {
    signals_catch_early();
    fit_connections(settings);
}

int main(int argc, char **argv) {
    static server self;
    config settings = config_defaults();
    address where;
    error err;
    config_outcome outcome = config_parse(&settings, argc, argv, &err);
    if (outcome == CONFIG_DONE)
        return EXIT_SUCCESS;
    if (outcome == CONFIG_LIST_GPUS)
        return list_gpus();
    if (outcome == CONFIG_REFUSED || !address_resolve(settings.socket_path, &where, &err)) {
        log_line(LOG_LEVEL_ERROR, "%s", err.message);
        return EXIT_USAGE;
    }
    log_set_level(settings.log_level);
    prepare_process(&settings);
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
