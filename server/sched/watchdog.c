#include "server/sched/watchdog.h"

#include "kernels/common/portable.h"
#include "proto/clock.h"
#include "server/observe/log.h"

#include <inttypes.h>
#include <systemd/sd-daemon.h>

enum { CHECKS_PER_LIMIT = 4 };

static size_t count_hung(watchdog *self) {
    uint64_t hang_ms = self->pools->settings->hang_ms;
    size_t total = 0;
    for (size_t slot = 0; slot < self->pools->slot_count; slot++) {
        worker_pool *pool = worker_pools_at(self->pools, slot);
        size_t hung = pool ? worker_pool_count_hung(pool, now_ns(), hang_ms * MILLISECOND_NS) : 0;
        if (hung > 0)
            error_set(&self->hang, KILN_DEVICE, "a worker of %s has hung: no progress for %" PRIu64 " ms",
                      pool->engine.device->name, hang_ms);
        total += hung;
    }
    return total;
}

static void check(uv_timer_t *timer) {
    watchdog *self = timer->data;
    bool was_healthy = self->hung_workers == 0;
    self->hung_workers = count_hung(self);
    if (self->hung_workers > 0) {
        if (was_healthy)
            log_line(LOG_LEVEL_ERROR, "%s", self->hang.message);
        self->on_hang(self->context, &self->hang);
        return;
    }
    if (!was_healthy)
        log_line(LOG_LEVEL_WARNING, "the workers make progress again");
    if (self->feeds_systemd)
        sd_notify(0, "WATCHDOG=1");
    else if (*self->admitted == 0)
        uv_timer_stop(timer);
}

void watchdog_start(watchdog *self, uv_loop_t *loop) {
    uint64_t systemd_limit_us = 0, limit_ms = self->pools->settings->hang_ms;
    self->feeds_systemd = sd_watchdog_enabled(0, &systemd_limit_us) > 0;
    if (self->feeds_systemd)
        limit_ms = LESSER(limit_ms, systemd_limit_us / 1000);
    self->period_ms = GREATER(limit_ms / CHECKS_PER_LIMIT, 1);
    uv_timer_init(loop, &self->timer);
    self->timer.data = self;
    if (self->feeds_systemd)
        watchdog_arm(self);
}

void watchdog_arm(watchdog *self) {
    if (!uv_is_active((uv_handle_t *)&self->timer))
        uv_timer_start(&self->timer, check, self->period_ms, self->period_ms);
}
