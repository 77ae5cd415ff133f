#include "server/watchdog.h"

#include "kernels/common/portable.h"
#include "proto/clock.h"
#include "server/observe/log.h"
#include "server/rpc/health.h"
#include "server/server.h"

#include <inttypes.h>
#include <systemd/sd-daemon.h>

enum { LOOKS_PER_LIMIT = 4 };

static size_t count_hung(server *self) {
    size_t total = 0;
    for (size_t slot = 0; slot < self->engines.slot_count; slot++) {
        engine *one = engines_at(&self->engines, slot);
        size_t hung = one ? engine_count_hung(one, now_ns(), self->settings.hang_ms * 1000000) : 0;
        if (hung > 0)
            error_set(&self->watch.trouble, KILN_DEVICE,
                      "a worker of %s has hung: no progress for %" PRIu64 " ms", one->device->name,
                      self->settings.hang_ms);
        total += hung;
    }
    return total;
}

static void look(uv_timer_t *timer) {
    server *self = timer->data;
    bool was_well = self->watch.hung_workers == 0;
    self->watch.hung_workers = count_hung(self);
    if (self->watch.hung_workers > 0) {
        if (was_well)
            log_line(LOG_LEVEL_ERROR, "%s", self->watch.trouble.message);
        health_fail_all(self, &self->watch.trouble);
        server_settle(self);
        return;
    }
    if (!was_well)
        log_line(LOG_LEVEL_WARNING, "the workers make progress again");
    if (self->watch.feeds)
        sd_notify(0, "WATCHDOG=1");
    else if (self->admitted == 0)
        uv_timer_stop(timer);
}

void watch_start(server *self) {
    uint64_t watchdog_us = 0, limit_ms = self->settings.hang_ms;
    self->watch.feeds = sd_watchdog_enabled(0, &watchdog_us) > 0;
    if (self->watch.feeds)
        limit_ms = LESSER(limit_ms, watchdog_us / 1000);
    self->watch.period_ms = GREATER(limit_ms / LOOKS_PER_LIMIT, 1);
    uv_timer_init(&self->loop, &self->watch.timer);
    self->watch.timer.data = self;
    if (self->watch.feeds)
        watch_work(self);
}

void watch_work(server *self) {
    if (!uv_is_active((uv_handle_t *)&self->watch.timer))
        uv_timer_start(&self->watch.timer, look, self->watch.period_ms, self->watch.period_ms);
}
