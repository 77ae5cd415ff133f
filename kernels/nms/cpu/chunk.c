/* Loads candidates into a chunk. */
#include "kernels/nms/cpu/chunk.h"

/* In a chunk of fewer blocks, the coarse test costs more than the exact tests that it saves. The benchmark
 * row `peer-cpu-nms-ssd` gains from leaving it out there. */
enum { MIN_BLOCKS_TO_QUANTIZE = 16, QUANTIZED_STEP = 64 };

/* Copies the coordinates as they were given. It is inlined with a constant dtype. The benchmark row
 * `sweep-iou-piled` gains from it. */
PORTABLE void gather(const nms_cpu_image *work, const uint64_t *keys, size_t count, nms_block *restrict block,
                     kiln_dtype dtype) {
    const nms_input boxes = work->image.boxes;
    for (size_t lane = 0; lane < count; lane++) {
        nms_place place = nms_cpu_place(work, keys[lane]);
        int64_t first = place.box * boxes.box_stride + place.column * boxes.column_stride;
        block->x1[lane] = load_float(boxes.data, dtype, first);
        block->y1[lane] = load_float(boxes.data, dtype, first + boxes.coordinate_stride);
        block->x2[lane] = load_float(boxes.data, dtype, first + 2 * boxes.coordinate_stride);
        block->y2[lane] = load_float(boxes.data, dtype, first + 3 * boxes.coordinate_stride);
        block->label[lane] = place.label;
    }
}

static uint16_t load_variants(const nms_cpu_image *work, const uint64_t *keys, size_t count,
                              nms_block *block) {
    uint32_t valid = 0;
    for (size_t lane = 0; lane < count; lane++) {
        nms_box box;
        valid |= (uint32_t)nms_cpu_load_candidate(work, keys[lane], &box) << lane;
        nms_blocks_append(block, lane, &box);
    }
    return (uint16_t)valid;
}

uint16_t nms_cpu_load_block(const nms_cpu_image *work, const uint64_t *keys, size_t count, nms_block *block) {
    const nms_image *image = &work->image;
    if (!nms_cpu_loads_plainly(image))
        return load_variants(work, keys, count, block);
    if (count < NMS_BLOCK_LANES)
        nms_block_clear(block);
    if (image->boxes.dtype == KILN_F32)
        gather(work, keys, count, block, KILN_F32);
    else
        gather(work, keys, count, block, image->boxes.dtype);
    return (uint16_t)(work->simd->make_boxes(block, image->format, &image->overlap) & ((1U << count) - 1));
}

/* A box may lie across two lines of the cache, and so may its float64 shape. The benchmark row `f64-mosaic`
 * gains from fetching them all. */
void nms_cpu_prefetch_boxes(const nms_cpu_image *work, const uint64_t *keys, size_t count) {
    const nms_image *image = &work->image;
    const nms_input *boxes = &image->boxes;
    const nms_box_f64 *shapes = image->overlap.is_rotated ? NULL : image->overlap.shapes;
    int64_t size = (int64_t)dtype_size(boxes->dtype);
    for (size_t i = 0; i < count; i++) {
        nms_place place = nms_cpu_place(work, keys[i]);
        const char *first = (const char *)boxes->data +
                            (place.box * boxes->box_stride + place.column * boxes->column_stride) * size;
        __builtin_prefetch(first);
        if (!shapes)
            continue;
        const nms_box_f64 *shape = &shapes[nms_box_place(image, place.box, place.column)];
        __builtin_prefetch(first + 3 * boxes->coordinate_stride * size);
        __builtin_prefetch(shape, 1);
        __builtin_prefetch((const char *)(shape + 1) - 1, 1);
    }
}

void nms_chunk_load(nms_chunk *chunk, const nms_cpu_image *work, const uint64_t *keys, size_t count) {
    memset(chunk->alive, 0, sizeof chunk->alive);
    chunk->block_count = divide_up(count, NMS_BLOCK_LANES);
    /* Proxies and decoded boxes are made one by one, so their cache misses would not overlap. */
    if (work->image.overlap.shapes || work->image.is_decoded)
        nms_cpu_prefetch_boxes(work, keys, count);
    for (size_t i = 0, first = 0; first < count; i++, first += NMS_BLOCK_LANES)
        chunk->alive[i] =
            nms_cpu_load_block(work, keys + first, LESSER(count - first, NMS_BLOCK_LANES), &chunk->blocks[i]);
    chunk->is_quantized = chunk->block_count >= MIN_BLOCKS_TO_QUANTIZE;
    if (!chunk->is_quantized)
        return;
    /* The coarse test reads whole vectors, so the last one is padded with empty blocks. */
    size_t padded = divide_up(count, QUANTIZED_STEP) * QUANTIZED_STEP / NMS_BLOCK_LANES;
    for (size_t i = chunk->block_count; i < padded; i++)
        nms_block_clear(&chunk->blocks[i]);
    work->simd->quantize(&chunk->quantized, chunk->blocks, padded, work->image.overlap.label_mask);
}
