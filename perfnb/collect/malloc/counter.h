/* What the files of libcounter.so share. Only the names that begin with perfnb_ are for Python. */

#include <stddef.h>
#include <stdint.h>

#define PYTHON __attribute__((weak)) /* the interpreter has it */

#pragma GCC visibility push(hidden)

typedef struct Function {
    const char *name;
    void **real, *wrapper;
} Function;

/* sites.c: the user's lines. Call these with the lock of owners.c held. */

enum { NO_SITE = 0, MAX_SITES = 8192 };

void clear_sites(void);
int has_lost_sites(void);
int runs_the_cell(void);
int current_site(void);

/* owners.c: which line holds which block. */

typedef struct {
    int64_t left; /* the block that takes this below zero is sampled, and stands for `interval` bytes */
    int64_t interval, held_before;
    uint32_t random;
} Sampling;

extern _Atomic int finds_owners;

void block_taken(void *block, size_t size);
void block_resized(void *old, size_t before, void *block, size_t after);
void block_freed(void *block);
void record_sample(Sampling *sampling, void *block);
void settle_pending(void);
void stop_owners_in_child(void);

/* pools.c: the allocators that libraries bring along. */

typedef struct {
    void **address;
    Function function;
} PoolPointer;

extern PoolPointer pool_pointers[];
extern _Atomic size_t pool_pointer_count;

#pragma GCC visibility pop
