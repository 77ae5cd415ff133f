/* Keeps freed messages and replies for the next requests, and gives the system what a burst left behind. */
#ifndef KILN_SERVER_HEAP_H
#define KILN_SERVER_HEAP_H

#include <stdint.h>
#include <uv.h>

void heap_configure(void);

/* Has the heap trimmed within `delay_ms`. A daemon without work therefore never wakes for it. */
void heap_note_work(uv_timer_t *timer, uint64_t delay_ms);

#endif
