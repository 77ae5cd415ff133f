#include "client/remote/list.h"

void list_init(list *head) {
    head->next = head->previous = head;
}

void list_remove(list *item) {
    item->previous->next = item->next;
    item->next->previous = item->previous;
    list_init(item);
}

void list_move_to_end(list *head, list *item) {
    list_remove(item);
    item->previous = head->previous;
    item->next = head;
    head->previous->next = item;
    head->previous = item;
}

void list_prepend_all(list *head, list *from) {
    if (list_is_empty(from))
        return;
    from->previous->next = head->next;
    head->next->previous = from->previous;
    head->next = from->next;
    head->next->previous = head;
    list_init(from);
}
