/* Finds a flight by its id in constant time. */
#ifndef KILN_CLIENT_REMOTE_ID_TABLE_H
#define KILN_CLIENT_REMOTE_ID_TABLE_H

#include "client/remote/attempt.h"

typedef struct id_table {
    flight **buckets;
    size_t bucket_count; /* a power of two */
    size_t flight_count;
    uint32_t last_id;
} id_table;

bool id_table_init(id_table *table);
void id_table_free(id_table *table);

/* An id that is neither 0 nor in the table. */
uint32_t id_table_fresh_id(id_table *table);

/* Cannot fail: without memory to grow, the table only gets slower. */
void id_table_add(id_table *table, flight *request);

void id_table_remove(id_table *table, flight *request);
flight *id_table_find(const id_table *table, uint64_t id);

#endif
