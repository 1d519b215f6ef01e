/* Wrappers for the allocators that libraries bring along. Adapters say where the pointers to them are.
 *
 * C has no closures, so each pointer gets a wrapper of its own from a fixed supply. All arguments are words, and
 * each wrapper passes on as many as any function of its kind takes. */

#include <stdatomic.h>

#include "counter.h"

enum Kind { MALLOC, CALLOC, REALLOC, FREE, POOL_ALLOCATE, POOL_REALLOCATE, POOL_FREE, KINDS }; /* as in EntryKind */
enum { SUPPLY = 4 };

typedef uintptr_t Word;
#define WORDS Word a, Word b, Word c, Word d, Word e, Word f
typedef void *(*Call)(WORDS);

static void *reals[KINDS][SUPPLY];

static inline void *wrapped(enum Kind kind, Call real, WORDS) {
    void *old = kind == POOL_REALLOCATE ? *(void **)f : NULL;
    if (kind == FREE || kind == REALLOC) block_freed((void *)a);
    if (kind == POOL_FREE) block_freed((void *)b);
    void *result = real(a, b, c, d, e, f);
    if (kind == MALLOC) block_taken(result, a);
    if (kind == CALLOC) block_taken(result, a * b);
    if (kind == REALLOC) block_taken(result, b);
    /* These return a status through their first argument, which is null if all is well. */
    if (kind == POOL_ALLOCATE && !*(void **)a) block_taken(*(void **)e, c);
    if (kind == POOL_REALLOCATE && !*(void **)a) block_resized(old, c, *(void **)f, d);
    return result;
}

#define WRAPPER(kind, n) \
    static void *on_##kind##n(WORDS) { return wrapped(kind, (Call)reals[kind][n], a, b, c, d, e, f); }
#define NAME(kind, n) (void *)on_##kind##n,
#define SUPPLY_OF(kind, each) each(kind, 0) each(kind, 1) each(kind, 2) each(kind, 3)
#define ALL(each)                                                                                  \
    SUPPLY_OF(MALLOC, each) SUPPLY_OF(CALLOC, each) SUPPLY_OF(REALLOC, each) SUPPLY_OF(FREE, each) \
    SUPPLY_OF(POOL_ALLOCATE, each) SUPPLY_OF(POOL_REALLOCATE, each) SUPPLY_OF(POOL_FREE, each)

ALL(WRAPPER)
static void *const wrappers[KINDS * SUPPLY] = {ALL(NAME)};

PoolPointer pool_pointers[KINDS * SUPPLY];
_Atomic size_t pool_pointer_count;

/* Have this pointer turned with the others from now on. Returns whether a wrapper was left. The GIL guards it. */
int perfnb_add_pool_pointer(void **address, int kind) {
    for (size_t i = 0; i < pool_pointer_count; i++)
        if (pool_pointers[i].address == address) return 1;
    for (int n = 0; n < SUPPLY; n++)
        if (!reals[kind][n]) {
            reals[kind][n] = *address;
            pool_pointers[pool_pointer_count] = (PoolPointer){address, {"", &reals[kind][n], wrappers[kind * SUPPLY + n]}};
            pool_pointer_count++;
            return 1;
        }
    return 0;
}
