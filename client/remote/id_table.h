/* Finds an attempt by its id in constant time. */
#ifndef KILN_CLIENT_REMOTE_ID_TABLE_H
#define KILN_CLIENT_REMOTE_ID_TABLE_H

#include "client/remote/state.h"

bool id_table_init(id_table *table);

/* Returns an id that is neither 0 nor in the table. */
uint32_t id_table_fresh_id(id_table *table);

/* Adding cannot fail: without memory to grow, the table only gets slower. */
void id_table_add(id_table *table, attempt *request);

void id_table_remove(id_table *table, attempt *request);
attempt *id_table_find(const id_table *table, uint64_t id);

#endif
