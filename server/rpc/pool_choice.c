#include "server/rpc/pool_choice.h"

#include "proto/clock.h"
#include "server/server.h"

/* A request that cannot take longer runs on the loop: two thread hops would cost about as much. */
#define MAX_ON_THE_LOOP_US 40.0

static bool is_tiny(const request *call) {
    return call->job.worst_cpu_us <= MAX_ON_THE_LOOP_US;
}

/* Finds the GPU on which the request's CUDA regions lie, if it has any. */
static bool find_home(request *call, const device **home) {
    size_t inputs = call->op->param_count;
    for (size_t i = 0; i < inputs + call->op->result_count; i++) {
        const region *shared = request_region(call, i);
        if (!shared || !shared->home)
            continue;
        if (*home && *home != shared->home)
            return FAIL(&call->job.err, KILN_BAD_ARGUMENT,
                        "%s%s: found in the memory of GPU %d, expected that of GPU %d, as the others",
                        i < inputs ? "" : "out.",
                        i < inputs ? call->op->params[i].name : call->op->results[i - inputs],
                        shared->home->ordinal, (*home)->ordinal);
        *home = shared->home;
    }
    return true;
}

static route_query query_of(const request *call) {
    const op_job *job = &call->job;
    return (route_query){call->op,
                         {op_job_duration_us(job, BACKEND_CPU), op_job_duration_us(job, BACKEND_CUDA)},
                         call->admitted_ns};
}

bool engine_choose(server *self, request *call) {
    const device *home = NULL;
    if (!find_home(call, &home))
        return false;
    if (home && call->asked_backend == BACKEND_CPU)
        return FAIL(&call->job.err, KILN_UNSUPPORTED,
                    "backend: found \"cpu\", which cannot reach a tensor in a CUDA region");
    engine *cpu = engines_at(&self->engines, CPU_SLOT), *gpu = NULL;
    if (call->op->backends[BACKEND_CUDA].run)
        gpu = engines_at(&self->engines, home ? engines_slot_of(&self->engines, home->uuid) : FIRST_GPU_SLOT);
    int where = home ? BACKEND_CUDA : call->asked_backend;
    if (where == ANY_BACKEND && cpu && gpu && !is_tiny(call)) {
        call->routed = !call->op->routed_by_shape;
        route_query query = query_of(call);
        where = (int)(call->routed ? router_choose(&self->routes, &query)
                                   : router_choose_by_shape(&self->routes, &query));
    }
    call->engine = where == BACKEND_CPU || (where == ANY_BACKEND && cpu) ? cpu : gpu;
    return call->engine || FAIL(&call->job.err, KILN_UNSUPPORTED,
                                "backend: found \"%s\", and this daemon serves %s only from the %s",
                                cpu ? "cuda" : "cpu", call->op->name, cpu ? "CPU" : "GPU");
}

void engine_choice_review(server *self, const request *call) {
    if (!call->routed)
        return;
    router *routes = &self->routes;
    backend where = call->engine->device->backend;
    uint64_t now = now_ns();
    double elapsed_us = (double)(now - call->admitted_ns) / 1e3;
    route_query query = query_of(call), reviewed = query;
    if (call->reply.length > 0) {
        if (call->op->review)
            call->op->review(&call->job, reviewed.estimate_us);
        router_observe(routes, &query, where, elapsed_us, reviewed.estimate_us);
    } else if (call->job.err.code == KILN_OK) {
        router_observe_stopped(routes, &query, where, elapsed_us, now >= call->deadline_ns);
    }
}

/* With more requests waiting behind it, the loop does better to hand it on, where there are cores for that.
 */
bool runs_on_the_loop(const request *call) {
    const connection *owner = call->connection;
    bool pipelined = !inbox_is_empty(&owner->in) || owner->in_flight > 1;
    return call->engine->device->backend == BACKEND_CPU && is_tiny(call) &&
           !(pipelined && owner->server->settings.threads > 2);
}

bool waits_for_company(const request *call) {
    return is_tiny(call) && !inbox_is_empty(&call->connection->in);
}
