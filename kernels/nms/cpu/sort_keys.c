/* Keys are sorted as integers, and each run that ties in its high bits is then sorted by the bits that it
 * lost. */
#include "kernels/nms/cpu/sort_keys.h"

#include "kernels/common/sort.h"

static void sort_run(const key_order *order, uint64_t *keys, uint64_t *spare, size_t count) {
    const uint64_t low_mask = order->low_mask, high = keys[0] & ~low_mask;
    for (size_t i = 0; i < count; i++)
        keys[i] = (uint64_t)key_lost_bits(order, keys[i]) << 32 | (keys[i] & low_mask);
    sort_all(keys, spare, count);
    for (size_t i = 0; i < count; i++)
        keys[i] = high | (keys[i] & low_mask);
}

static void sort_tied_runs(const key_order *order, uint64_t *keys, uint64_t *spare, size_t count) {
    for (size_t next = 1; next < count; next++) {
        if (!keys_need_lookup(order, keys[next - 1], keys[next]))
            continue;
        size_t start = next - 1;
        while (start > 0 && (keys[start - 1] ^ keys[next]) <= order->low_mask)
            start--;
        while (next < count && (keys[start] ^ keys[next]) <= order->low_mask)
            next++;
        sort_run(order, keys + start, spare, next - start);
    }
}

size_t nms_sort_best_keys(const key_order *order, uint64_t *keys, uint64_t *spare, size_t count,
                          size_t wanted) {
    size_t done = sort_best_first(keys, spare, count, wanted);
    if (!order->values || done == 0)
        return done;
    /* The last run may go on among the keys that were left unsorted. */
    const size_t sorted = done;
    const uint64_t last = keys[done - 1];
    for (size_t i = done; i < count; i++) {
        const uint64_t key = keys[i];
        if ((key ^ last) <= order->low_mask) {
            keys[i] = keys[done];
            keys[done++] = key;
        }
    }
    sort_all(keys + sorted, spare, done - sorted);
    sort_tied_runs(order, keys, spare, done);
    return done;
}

void nms_sort_keys(const key_order *order, uint64_t *keys, uint64_t *spare, size_t count,
                   const op_thread_pool *thread_pool) {
    sort_shared(sort_all, keys, spare, count, thread_pool);
    if (order->values)
        sort_tied_runs(order, keys, spare, count);
}
