/* The threads that examine a job's angles together: one block of a GPU, or one thread of a CPU.
 *
 * A backend first defines COLLECTIVE, the qualifiers of a function that they run, and later the functions
 * below. All threads make each call that waits, and get the same value from it. */
#ifndef KILN_RADON_GROUP_H
#define KILN_RADON_GROUP_H

#include "kernels/common/portable.h"

typedef struct radon_group {
    uint32_t rank, size;
    const void *job; /* for group_stopped */
} radon_group;

/* These three wait for all threads, and make their writes visible. */
COLLECTIVE void group_wait(void);
COLLECTIVE double group_max(double value);
COLLECTIVE uint32_t group_sum(uint32_t value);

/* Only a group of one thread may ever return true. Its results so far are then of no use. */
COLLECTIVE bool group_stopped(radon_group group);

enum { GROUP_ITEMS_PER_STOP_CHECK = 1 << 16 };

COLLECTIVE bool group_goes_on(radon_group group, uint32_t index, uint32_t count) {
    return index < count && (index % GROUP_ITEMS_PER_STOP_CHECK != 0 || !group_stopped(group));
}

/* This thread's part of the indices below `count`. */
#define GROUP_FOR(group, index, count) \
    for (uint32_t index = (group).rank; group_goes_on(group, index, count); (index) += (group).size)

/* A bitonic sort (Batcher, "Sorting networks and their applications", 1968), least first. All comparisons
 * point the same way, so the places from `count` to the next power of two need not exist. */
COLLECTIVE void group_sort(radon_group group, double *values, uint32_t count) {
    const uint32_t pairs = (uint32_t)power_of_two_at_least(count) / 2;
    group_wait();
    for (uint32_t half = 1; half < count; half *= 2)
        for (uint32_t distance = half; distance > 0; distance /= 2) {
            GROUP_FOR(group, pair, pairs) {
                const uint32_t low = 2 * pair - (pair & (distance - 1));
                const uint32_t high = low ^ (distance == half ? 2 * half - 1 : distance);
                if (high >= count)
                    continue;
                const double first = values[low], second = values[high];
                values[low] = LESSER(first, second);
                values[high] = GREATER(first, second);
            }
            group_wait();
        }
}

#endif
