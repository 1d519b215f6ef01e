/* Samples Python's small objects, which reuse the room in its arenas without a call to malloc.
 *
 * A sampled object is asked for in a size that Python passes on to malloc. So it ends in a call to free, and
 * the far more frequent end of the others needs no wrapper. The GIL guards all of this. */

#include <stdatomic.h>

#include "counter.h"

enum { MEM = 1, OBJECTS = 2, LARGEST_SMALL = 512 };

typedef struct { /* PyMemAllocatorEx */
    void *context, *(*malloc)(void *, size_t), *(*calloc)(void *, size_t, size_t);
    void *(*realloc)(void *, void *, size_t), (*free)(void *, void *);
} Allocator;

PYTHON void PyMem_GetAllocator(int domain, Allocator *allocator);
PYTHON void PyMem_SetAllocator(int domain, Allocator *allocator);

static Allocator real; /* both domains have the same */
static Sampling sampling;

static inline int is_sampled(size_t size) {
    if (size > LARGEST_SMALL) return 0;
    return __builtin_expect((sampling.left -= (int64_t)size) < 0, 0);
}

__attribute__((noinline)) static void *sampled(void *block) {
    record_sample(&sampling, block);
    return block;
}

static void *on_malloc(void *context, size_t size) {
    return is_sampled(size) ? sampled(real.malloc(context, LARGEST_SMALL + 1)) : real.malloc(context, size);
}

static void *on_calloc(void *context, size_t count, size_t size) {
    if (count <= LARGEST_SMALL && size <= LARGEST_SMALL && is_sampled(count * size))
        return sampled(real.calloc(context, 1, LARGEST_SMALL + 1));
    return real.calloc(context, count, size);
}

static void *on_realloc(void *context, void *old, size_t size) {
    if (old && size <= LARGEST_SMALL) block_freed(old);
    return is_sampled(size) ? sampled(real.realloc(context, old, LARGEST_SMALL + 1)) : real.realloc(context, old, size);
}

/* Returns whether it could. It leaves alone the allocators of tracemalloc and of debug builds, which have a context. */
int perfnb_sample_objects(int is_on) {
    int is_done = 1;
    sampling = (Sampling){.random = sampling.random};
    for (int domain = MEM; domain <= OBJECTS; domain++) {
        Allocator now;
        PyMem_GetAllocator(domain, &now);
        if (!real.malloc && !now.context) real = now;
        Allocator ours = {NULL, on_malloc, on_calloc, on_realloc, real.free};
        if (now.malloc == real.malloc || now.malloc == on_malloc) PyMem_SetAllocator(domain, is_on ? &ours : &real);
        else is_done = 0;
    }
    return is_done;
}
