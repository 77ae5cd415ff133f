/* The arithmetic of axis-aligned boxes. rules.h includes it once for each real type, and defines REAL, the
 * struct BOX that has the corners, and TYPED(name). */

PORTABLE REAL TYPED(nms_lesser)(REAL a, REAL b) {
#ifdef __CUDA_ARCH__
    return fmin(a, b);
#else
    return a < b ? a : b;
#endif
}

PORTABLE REAL TYPED(nms_greater)(REAL a, REAL b) {
#ifdef __CUDA_ARCH__
    return fmax(a, b);
#else
    return a > b ? a : b;
#endif
}

/* Returns false where a corner is NaN: such a box is no candidate. */
PORTABLE bool TYPED(nms_find_corners)(const REAL given[4], nms_format format, BOX *box) {
    REAL xa = given[0], ya = given[1], xb = given[2], yb = given[3];
    if (format == NMS_XYWH) {
        xb = given[0] + given[2];
        yb = given[1] + given[3];
    } else if (format == NMS_CXCYWH) {
        xa = given[0] - given[2] * 0.5F;
        ya = given[1] - given[3] * 0.5F;
        xb = given[0] + given[2] * 0.5F;
        yb = given[1] + given[3] * 0.5F;
    }
    box->x1 = TYPED(nms_lesser)(xa, xb);
    box->y1 = TYPED(nms_lesser)(ya, yb);
    box->x2 = TYPED(nms_greater)(xa, xb);
    box->y2 = TYPED(nms_greater)(ya, yb);
    return (xa <= xb || xa > xb) && (ya <= yb || ya > yb);
}

PORTABLE REAL TYPED(nms_area)(const BOX *box) {
    return (box->x2 - box->x1) * (box->y2 - box->y1);
}

/* The area that two boxes share. It is not positive where they are apart. */
PORTABLE REAL TYPED(nms_intersection)(const BOX *a, const BOX *b) {
    REAL width = TYPED(nms_lesser)(a->x2, b->x2) - TYPED(nms_greater)(a->x1, b->x1);
    REAL height = TYPED(nms_lesser)(a->y2, b->y2) - TYPED(nms_greater)(a->y1, b->y1);
    return TYPED(nms_greater)(width, 0) * height;
}

/* The definition of each measure. DIoU is from Zheng et al., "Distance-IoU Loss", AAAI 2020. */
PORTABLE REAL TYPED(nms_upright_overlap)(const BOX *a, const BOX *b, nms_measure measure) {
    REAL shared = TYPED(nms_intersection)(a, b);
    if (measure == NMS_IOS)
        return shared / TYPED(nms_lesser)(TYPED(nms_area)(a), TYPED(nms_area)(b));
    REAL iou = shared / ((TYPED(nms_area)(a) + TYPED(nms_area)(b)) - shared);
    if (measure == NMS_IOU)
        return iou;
    /* The distance is found in float64, where the squares of float32 values cannot overflow. */
    double across = 0.5 * (((double)a->x1 + a->x2) - ((double)b->x1 + b->x2)),
           down = 0.5 * (((double)a->y1 + a->y2) - ((double)b->y1 + b->y2));
    double width = (double)TYPED(nms_greater)(a->x2, b->x2) - TYPED(nms_lesser)(a->x1, b->x1),
           height = (double)TYPED(nms_greater)(a->y2, b->y2) - TYPED(nms_lesser)(a->y1, b->y1);
    return iou - (REAL)((across * across + down * down) / (width * width + height * height));
}

#undef REAL
#undef BOX
#undef TYPED
