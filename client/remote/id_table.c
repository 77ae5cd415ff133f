#include "client/remote/id_table.h"

enum { FIRST_BUCKET_COUNT = 64 };

/* Ids count upwards, so their low bits are a perfect hash. */
static attempt **bucket_of(const id_table *table, uint64_t id) {
    return &table->buckets[id & (table->bucket_count - 1)];
}

static void insert(id_table *table, attempt *request) {
    attempt **bucket = bucket_of(table, request->id);
    request->next_in_bucket = *bucket;
    *bucket = request;
}

static bool resize(id_table *table, size_t bucket_count) {
    attempt **buckets = calloc(bucket_count, sizeof(attempt *));
    if (!buckets)
        return false;
    id_table old = *table;
    table->buckets = buckets;
    table->bucket_count = bucket_count;
    for (size_t bucket = 0; bucket < old.bucket_count; bucket++) {
        for (attempt *request = old.buckets[bucket], *next; request; request = next) {
            next = request->next_in_bucket;
            insert(table, request);
        }
    }
    free(old.buckets);
    return true;
}

bool id_table_init(id_table *table) {
    *table = (id_table){0};
    return resize(table, FIRST_BUCKET_COUNT);
}

uint32_t id_table_fresh_id(id_table *table) {
    do
        table->last_id++;
    while (table->last_id == 0 || id_table_find(table, table->last_id));
    return table->last_id;
}

void id_table_add(id_table *table, attempt *request) {
    insert(table, request);
    if (++table->attempt_count > table->bucket_count)
        resize(table, 2 * table->bucket_count);
}

void id_table_remove(id_table *table, attempt *request) {
    attempt **place = bucket_of(table, request->id);
    while (*place != request)
        place = &(*place)->next_in_bucket;
    *place = request->next_in_bucket;
    table->attempt_count--;
}

attempt *id_table_find(const id_table *table, uint64_t id) {
    attempt *request = *bucket_of(table, id);
    while (request && request->id != id)
        request = request->next_in_bucket;
    return request;
}
