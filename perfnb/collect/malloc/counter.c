/* Counts the bytes in use of glibc's malloc, on all threads.
 *
 * While it is on, each loaded library's pointers to malloc and its kin lead to the wrappers here. A wrapper
 * calls the very function that the pointer held, and leaves the block as it is. So blocks may outlive the
 * count, and a copy of a wrapper's address stays good. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "counter.h"

/* The count. */

static _Atomic size_t smallest = SIZE_MAX; /* smaller blocks are not counted; SIZE_MAX is off */
#define NO_BLOCK (SIZE_MAX / 2)            /* with this, the wrappers only find owners */
static _Atomic int64_t in_use, peak;
static _Atomic int64_t mapped; /* all that mmap has given, whether or not it was used or given back */

static void add(int64_t bytes) {
    int64_t before = in_use, after;
    do /* freeing what was there before the count began must not hide what is allocated next */
        after = before + bytes > 0 ? before + bytes : 0;
    while (!atomic_compare_exchange_weak(&in_use, &before, after));
    for (int64_t seen = peak; after > seen && !atomic_compare_exchange_weak(&peak, &seen, after);) {}
}

int64_t perfnb_in_use(void) { return in_use; }
int64_t perfnb_mapped(void) { return mapped; }

/* The peak since the last call. */
int64_t perfnb_take_peak(void) { return atomic_exchange(&peak, in_use); }

/* The wrappers. */

static size_t (*usable_size)(void *);
static void *(*real_malloc)(size_t), *(*real_calloc)(size_t, size_t), *(*real_realloc)(void *, size_t);
static void *(*real_memalign)(size_t, size_t), *(*real_aligned_alloc)(size_t, size_t);
static int (*real_posix_memalign)(void **, size_t, size_t);
static void (*real_free)(void *);
static void *(*real_mmap)(void *, size_t, int, int, int, off_t);

static int64_t size_of(void *block) {
    size_t least = smallest, size = block && least < NO_BLOCK ? usable_size(block) : 0;
    return size >= least ? (int64_t)size : 0;
}

static void *counted(void *block, size_t asked) {
    block_taken(block, asked);
    int64_t size = size_of(block);
    if (size) add(size);
    return block;
}

static void *on_malloc(size_t size) { return counted(real_malloc(size), size); }
static void *on_calloc(size_t count, size_t size) { return counted(real_calloc(count, size), count * size); }
static void *on_memalign(size_t to, size_t size) { return counted(real_memalign(to, size), size); }
static void *on_aligned_alloc(size_t to, size_t size) { return counted(real_aligned_alloc(to, size), size); }

static int on_posix_memalign(void **block, size_t to, size_t size) {
    int error = real_posix_memalign(block, to, size);
    if (!error) counted(*block, size);
    return error;
}

static void *on_realloc(void *old, size_t size) {
    size_t room = old && finds_owners ? usable_size(old) : 0;
    if (size <= room && room - size < room / 32 && smallest >= NO_BLOCK) return real_realloc(old, size); /* it fits */
    int64_t before = size_of(old);
    void *block = real_realloc(old, size);
    if (finds_owners && (block || !size)) block_resized(old, room, block, block ? usable_size(block) : 0);
    int64_t change = block || !size ? size_of(block) - before : 0;
    if (change) add(change);
    return block;
}

static void on_free(void *block) {
    int64_t size = size_of(block);
    if (size) add(-size);
    block_freed(block);
    real_free(block);
}

static void *on_mmap(void *address, size_t size, int access, int flags, int file, off_t offset) {
    mapped += (int64_t)size;
    return real_mmap(address, size, access, flags, file, offset);
}

/* A line that has waited for native threads is still the current one when it takes the GIL back. */
static void (*real_PyEval_RestoreThread)(void *);

static void on_PyEval_RestoreThread(void *thread) {
    real_PyEval_RestoreThread(thread);
    settle_pending();
}

#define WRAPPED(name) {#name, (void **)&real_##name, (void *)on_##name}
static const Function functions[] = {
    WRAPPED(malloc),   WRAPPED(calloc),        WRAPPED(realloc),        WRAPPED(free),
    WRAPPED(memalign), WRAPPED(aligned_alloc), WRAPPED(posix_memalign), WRAPPED(mmap),
    {"mmap64", (void **)&real_mmap, (void *)on_mmap}, /* one function, with 64-bit pointers */
    WRAPPED(PyEval_RestoreThread),
};
enum { FUNCTIONS = sizeof functions / sizeof *functions };

/* Python's arenas, which hold its small objects and come from mmap. The GIL guards all of this. */

typedef struct { /* PyObjectArenaAllocator */
    void *context, *(*allocate)(void *, size_t);
    void (*free)(void *, void *, size_t);
} Arenas;

static Arenas real_arenas;
static int64_t new_arenas;

/* An arena counts for the least that tracemalloc would see of it: a float's 24 bytes take a block of 32.
 * The first counts for nothing, since one small object can be enough to need it. */
static int64_t filled(size_t size) { return (int64_t)size / 4 * 3; }

static void *on_new_arena(void *context, size_t size) {
    int64_t before = mapped;
    void *arena = real_arenas.allocate(context, size);
    if (mapped - before >= (int64_t)size) mapped -= (int64_t)size;
    if (arena && new_arenas++) add(filled(size));
    return arena;
}

static void on_free_arena(void *context, void *arena, size_t size) {
    if (new_arenas && --new_arenas) add(-filled(size));
    real_arenas.free(context, arena, size);
}

void perfnb_count_arenas(int is_on, void (*get)(Arenas *), void (*set)(Arenas *)) {
    Arenas now;
    get(&now);
    if (is_on && !real_arenas.allocate) real_arenas = now;
    Arenas ours = {real_arenas.context, on_new_arena, on_free_arena};
    if (now.allocate == (is_on ? real_arenas : ours).allocate) set(is_on ? &ours : &real_arenas);
    new_arenas = 0;
}

/* Finding the pointers. */

typedef struct {
    void **address;
    const struct Function *function;
    int is_read_only;
} Pointer;

static Pointer *pointers;
static size_t pointer_count, pointer_room;
static uintptr_t page_size;

static int has_failed;

static void keep(const struct dl_phdr_info *library, uintptr_t address, const struct Function *function) {
    int is_data = 0, is_read_only = 0;
    for (const ElfW(Phdr) *each = library->dlpi_phdr; each < library->dlpi_phdr + library->dlpi_phnum; each++) {
        uintptr_t start = library->dlpi_addr + each->p_vaddr, end = start + each->p_memsz;
        if (each->p_type == PT_LOAD && each->p_flags & PF_W) is_data |= start <= address && address < end;
        if (each->p_type == PT_GNU_RELRO) /* the loader protects whole pages only */
            is_read_only |= (start & -page_size) <= address && address < (end & -page_size);
    }
    if (!is_data || address % sizeof(void *)) return;
    if (pointer_count == pointer_room) {
        Pointer *more = real_realloc(pointers, (2 * pointer_room + 256) * sizeof *more);
        has_failed |= !more;
        if (!more) return;
        pointers = more, pointer_room = 2 * pointer_room + 256;
    }
    pointers[pointer_count++] = (Pointer){(void **)address, function, is_read_only};
}

static uintptr_t dynamic_value(const struct dl_phdr_info *library, ElfW(Sxword) tag) {
    for (const ElfW(Phdr) *each = library->dlpi_phdr; each < library->dlpi_phdr + library->dlpi_phnum; each++)
        if (each->p_type == PT_DYNAMIC)
            for (const ElfW(Dyn) *entry = (void *)(library->dlpi_addr + each->p_vaddr); entry->d_tag; entry++)
                if (entry->d_tag == tag) return entry->d_un.d_val;
    return 0;
}

/* The loader adds the library's base to these on some systems, and not on others. */
static const void *dynamic_table(const struct dl_phdr_info *library, ElfW(Sxword) tag) {
    uintptr_t value = dynamic_value(library, tag);
    return (void *)(value && value < library->dlpi_addr ? library->dlpi_addr + value : value);
}

static void search(const struct dl_phdr_info *library, ElfW(Sxword) table, ElfW(Sxword) size, size_t first) {
    const ElfW(Rela) *relocations = dynamic_table(library, table);
    const ElfW(Sym) *symbols = dynamic_table(library, DT_SYMTAB);
    const char *names = dynamic_table(library, DT_STRTAB);
    size_t count = relocations && symbols && names ? dynamic_value(library, size) / sizeof *relocations : 0;
    for (size_t i = first; i < count; i++) {
        const char *name = names + symbols[ELF64_R_SYM(relocations[i].r_info)].st_name;
        for (const struct Function *each = functions; each < functions + FUNCTIONS; each++)
            if (*name == *each->name && !strcmp(name, each->name))
                keep(library, library->dlpi_addr + relocations[i].r_offset, each);
    }
}

/* While no library is unloaded, the loader's list only grows, and only its end needs searching. */
typedef struct {
    size_t libraries, pool_pointers;
    unsigned long long unloads;
} Searched;

static Searched searched;

static int search_library(struct dl_phdr_info *library, size_t size, void *data) {
    Searched *now = data;
    for (size_t i = searched.pool_pointers; i < now->pool_pointers; i++)
        keep(library, (uintptr_t)pool_pointers[i].address, &pool_pointers[i].function);
    if (now->libraries++ < searched.libraries) return 0;
    search(library, DT_RELA, DT_RELASZ, dynamic_value(library, DT_RELACOUNT)); /* those first have no symbol */
    if (dynamic_value(library, DT_PLTREL) == DT_RELA) search(library, DT_JMPREL, DT_PLTRELSZ, 0);
    return 0;
}

/* Turning them. */

static void protect(uintptr_t page, int access) { has_failed |= page && mprotect((void *)page, page_size, access); }

static void turn_pointers(int is_on) {
    uintptr_t open_page = 0;
    for (const Pointer *each = pointers; each < pointers + pointer_count; each++) {
        void *real = *each->function->real, *wrapper = each->function->wrapper, *old = is_on ? real : wrapper;
        uintptr_t page = (uintptr_t)each->address & -page_size;
        if (*each->address != old) continue; /* another allocator's, another tool's, or not bound yet */
        if (each->is_read_only && page != open_page) {
            protect(open_page, PROT_READ);
            open_page = mprotect((void *)page, page_size, PROT_READ | PROT_WRITE) ? 0 : page;
            has_failed |= !open_page;
            if (!open_page) continue;
        }
        atomic_compare_exchange_strong((void *_Atomic *)each->address, &old, is_on ? wrapper : real);
    }
    protect(open_page, PROT_READ);
}

typedef struct {
    int is_on, is_done;
    unsigned long long changes; /* how often a library has been loaded or unloaded */
} Request;

static int note_changes(struct dl_phdr_info *first, size_t size, void *request) {
    ((Request *)request)->changes = first->dlpi_adds + first->dlpi_subs;
    return 1;
}

/* A callback of dl_iterate_phdr, whose recursive lock keeps libraries from coming and going meanwhile. */
static int serve(struct dl_phdr_info *first, size_t size, void *data) {
    Request *request = data;
    if (request->changes != first->dlpi_adds + first->dlpi_subs) return 1;
    Searched now = {0, pool_pointer_count, first->dlpi_subs};
    if (now.unloads != searched.unloads) pointer_count = 0, searched = (Searched){0};
    dl_iterate_phdr(search_library, &now);
    searched = now;
    turn_pointers(request->is_on);
    return request->is_done = 1;
}

static void stop_counting(void) {
    smallest = SIZE_MAX;
    stop_owners_in_child();
}

static int find_glibc(void) {
    void *glibc = dlopen("libc.so.6", RTLD_NOW | RTLD_NOLOAD);
    if (!glibc || sizeof(void *) != 8) return 0;
    for (const struct Function *each = functions; each < functions + FUNCTIONS; each++)
        if (!(*each->real = dlsym(strncmp(each->name, "Py", 2) ? glibc : RTLD_DEFAULT, each->name))) return 0;
    page_size = (uintptr_t)sysconf(_SC_PAGESIZE);
    pthread_atfork(NULL, NULL, stop_counting);
    return (usable_size = (size_t (*)(void *))dlsym(glibc, "malloc_usable_size")) != NULL;
}

/* Count the blocks of `least` bytes or more, or with SIZE_MAX put every pointer back. Returns whether it could.
 * Call it without the GIL, for which a thread that holds the loader's locks may be waiting. */
int perfnb_count(size_t least) {
    if (!usable_size && !find_glibc()) return 0;
    Request request = {.is_on = least != SIZE_MAX};
    while (!request.is_done) {
        dl_iterate_phdr(note_changes, &request);
        dlclose(dlopen(NULL, RTLD_NOW)); /* waits for a library that is listed, but still being relocated */
        dl_iterate_phdr(serve, &request);
    }
    if (smallest == SIZE_MAX) in_use = peak = 0;
    smallest = least;
    return !has_failed && pointer_count;
}
