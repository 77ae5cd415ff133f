/* Chooses between the CPU and the GPU for a request that could run on either. For the loop's thread.
 *
 * An operator's cost estimate is only the starting point. Requests of about one size form a class, which
 * remembers how its latest few did on each backend, queueing included. So a GPU that another process keeps
 * busy loses its traffic within a few requests. Now and then a class tries the slower backend again.
 * An operator's review of a finished request tells heavy data, which slows both, from a busy backend. */
#ifndef KILN_SERVER_SCHED_ROUTER_H
#define KILN_SERVER_SCHED_ROUTER_H

#include "server/sched/request.h"

enum { ROUTE_CLASSES = 256, ROUTE_MEMORY = 3 };

typedef struct route_history {
    double slowdowns[ROUTE_MEMORY]; /* latency over estimate; 0 where there is none yet */
    unsigned next;
    double least_slowdown; /* since a trial last let it settle */
    double greatest_lead;  /* the share of its estimate by which an answer has ever beaten it */
    double weight;         /* what the data has lately made of the estimate; 0 where that is unknown */
} route_history;

typedef struct route_class {
    uint64_t key;
    route_history history[BACKEND_COUNT];
    backend favourite, latest;
    double lost_us;                  /* by keeping to the favourite since the other took the lead */
    double saved_us;                 /* by the CPU, since heavy data last surprised it */
    double credit_us, max_credit_us; /* while there is any, the GPU is the favourite */
    unsigned since_trial, patience, trials_left, prompt_answers;
    bool in_doubt; /* the record of the backend on trial */
    uint64_t last_trial_ns, settled_ns, next_doubt_ns;
    const request *unanswered; /* the newest, until it is observed; never followed */
} route_class;

/* Zeros, with launch_us and threads filled in, is a router that has seen nothing. */
typedef struct router {
    double launch_us[BACKEND_COUNT];
    double threads; /* of the CPU */
    route_class classes[ROUTE_CLASSES];
} router;

/* Takes call->admitted_ns as the time. */
backend router_choose(router *self, const request *call);

/* From the estimates alone, so always the same for the same request. */
backend router_choose_by_shape(const router *self, const request *call);

/* Reports how long a request took that succeeded. */
void router_observe(router *self, const request *call, backend where, double latency_us);

/* Reports a request that was stopped after `elapsed_us`. That only says that its backend is no faster. */
void router_observe_stopped(router *self, const request *call, backend where, double elapsed_us,
                            bool missed_deadline);

#endif
