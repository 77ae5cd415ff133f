/* A chunk is up to NMS_CHUNK candidates in score order, in which kept boxes suppress what they overlap. */
#ifndef KILN_NMS_CPU_CHUNK_H
#define KILN_NMS_CPU_CHUNK_H

#include "kernels/nms/cpu/stages.h"

typedef struct nms_chunk {
    nms_block blocks[NMS_CHUNK_BLOCKS];
    nms_quantized quantized;
    uint16_t alive[NMS_CHUNK_BLOCKS];
    size_t block_count;
    bool is_quantized;
} nms_chunk;

/* Loads at most a block's worth, and returns the lanes that are candidates. */
uint16_t nms_cpu_load_block(const nms_cpu_image *work, const uint64_t *keys, size_t count, nms_block *block);

void nms_cpu_prefetch_boxes(const nms_cpu_image *work, const uint64_t *keys, size_t count);

void nms_chunk_load(nms_chunk *chunk, const nms_cpu_image *work, const uint64_t *keys, size_t count);

/* Suppresses what `kept` overlaps. No candidate before `first_block` may still be alive. */
static inline void nms_chunk_suppress(nms_chunk *chunk, const nms_cpu_image *work, size_t first_block,
                                      const nms_box *kept) {
    const nms_overlap *overlap = &work->image.overlap;
    uint32_t chosen = chunk->is_quantized
                          ? work->simd->coarse_test(&chunk->quantized, chunk->alive, first_block,
                                                    chunk->block_count, kept, overlap)
                          : (1U << chunk->block_count) - (1U << first_block);
    if (chosen)
        work->simd->suppress(chunk->blocks, chunk->alive, chosen, kept, overlap);
}

#endif
