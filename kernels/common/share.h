/* Spreads a CPU backend's loops over a team. Without one, the caller does the work. */
#ifndef KILN_KERNELS_SHARE_H
#define KILN_KERNELS_SHARE_H

#include "kernels/common/portable.h"
#include "kernels/op.h"

static inline unsigned share_lanes(const op_team *team) {
    return team ? team->lanes : 1;
}

static inline void share_tasks(const op_team *team, size_t count, op_task *task, void *context) {
    if (team && team->lanes > 1 && count > 1) {
        team->run(team, count, task, context);
        return;
    }
    for (size_t index = 0; index < count; index++)
        task(context, index, 0);
}

/* The end of stretch number `index`, where `count` items are cut into stretches of `length`. */
static inline size_t share_stretch_end(size_t index, size_t length, size_t count) {
    return LESSER((index + 1) * length, count);
}

#endif
