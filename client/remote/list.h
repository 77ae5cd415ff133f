/* A circular list whose links lie in its items, so that no operation allocates or searches. */
#ifndef KILN_CLIENT_REMOTE_LIST_H
#define KILN_CLIENT_REMOTE_LIST_H

#include <stdbool.h>
#include <stddef.h>

/* Both a list's head and an item's link. A link that is in no list points to itself. */
typedef struct list {
    struct list *next;
    struct list *previous;
} list;

#define LIST_ITEM(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

void list_init(list *head);
void list_remove(list *item);

static inline bool list_is_empty(const list *head) {
    return head->next == head;
}

/* Takes `item` out of the list that it was in. */
void list_move_to_end(list *head, list *item);

/* Empties `from` into the front of `head`, in order. */
void list_prepend_all(list *head, list *from);

#endif
