/* Opens and closes engines and their executors. */
#include "engine/engine.h"

#include "engine/thread_pool.h"

bool engine_open(engine *self, device *target, const engine_options *options, error *err) {
    *self = (engine){.device = target, .options = *options};
    self->thread_pool = thread_pool_open(options->threads, options->cpu_level);
    if (!self->thread_pool)
        return FAIL(err, KILN_OUT_OF_MEMORY, "the worker threads could not be started");
    memory_pool_init(&self->memory, target, options->max_memory);
    return true;
}

void engine_close(engine *self) {
    thread_pool_close(self->thread_pool);
    memory_trim(&self->memory, 0, 0);
}

static void close_streams(executor *self, stream_priority count) {
    device *target = self->engine->device;
    while (count > 0)
        target->table->close_stream(target, self->streams[--count]);
}

bool executor_open(executor *self, engine *owner, error *err) {
    *self = (executor){.engine = owner, .thread_pool = owner->thread_pool, .tuner = owner->options.tuner};
    for (stream_priority priority = 0; priority < STREAM_PRIORITY_COUNT; priority++) {
        if (!owner->device->table->open_stream(owner->device, priority, &self->streams[priority], err)) {
            close_streams(self, priority);
            return false;
        }
    }
    return true;
}

void executor_close(executor *self) {
    close_streams(self, STREAM_PRIORITY_COUNT);
}
