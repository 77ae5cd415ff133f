/* A list of candidates that keeps only about the best `wanted`, so that a scan can raise its floor as it
 * goes. Greedy NMS of the best candidates gives the start of the whole result. */
#ifndef KILN_NMS_CPU_SHORTLIST_H
#define KILN_NMS_CPU_SHORTLIST_H

#include "kernels/common/key_order.h"

#define NMS_ALL_WANTED SIZE_MAX

typedef struct nms_shortlist {
    key_order order;
    uint64_t *keys;
    size_t count, wanted;
    uint64_t least; /* every candidate from this key up is listed; 0 if none was left out */
} nms_shortlist;

static inline bool nms_shortlist_is_long(const nms_shortlist *list) {
    return list->count / 2 >= list->wanted;
}

/* Leaves `least` as it is if that is higher. */
static inline void nms_shortlist_raise(nms_shortlist *list, uint64_t least) {
    list->least = key_is_greater(&list->order, least, list->least) ? least : list->least;
}

/* Raises `least` and trims, until the list is no longer long. */
void nms_shortlist_thin(nms_shortlist *list);

/* Drops what was added below list->least. */
void nms_shortlist_trim(nms_shortlist *list);

#endif
