/* Finds the user's line that is running, from within an allocator.
 *
 * A thread's frames cannot change while it is in native code, so it may read them without the GIL. The calls
 * into Python here only read. Names are copied, since IPython frees a statement's code once it has run. */

#include <stdatomic.h>
#include <string.h>
#include <sys/types.h>

#include "counter.h"

PYTHON char *PyGILState_GetThisThreadState(void);
PYTHON int PyCode_Addr2Line(char *code, int offset);
PYTHON ssize_t PyUnicode_GetLength(char *text);
PYTHON uint32_t PyUnicode_ReadChar(char *text, ssize_t index);
PYTHON uint32_t *PyUnicode_AsUCS4(char *text, uint32_t *copy, ssize_t room, int with_null);

enum { MAX_FRAMES = 2000, MAX_KNOWN = 8192, MAX_NAME = 1024 };
enum { NAMES_ROOM = 1 << 20, SLOTS = 2 * MAX_SITES, TAG_BITS = 3 };

typedef struct { /* see owners.py */
    char *(*attached_thread)(void), *cell_thread, *code_type;
    int64_t cframe, current_frame, previous, instruction, code, globals; /* cframe is -1 where there is none */
    int64_t type, units, file, function, bytecode;
} Layout;

typedef struct {
    uint64_t key;
    const uint32_t *file, *function;
    int line, caller; /* a caller is kept only for code that may have been generated */
} Site;

static Layout layout;
static Site sites[MAX_SITES];
static uint16_t slots[SLOTS];
static uint32_t names[NAMES_ROOM];
static size_t site_count, names_used;
static int has_lost;

/* The globals of the user's modules, and the code at which a stack ends. */

enum { UNKNOWN, USERS_GLOBALS, ROOT };
static struct {
    char *_Atomic address;
    int kind;
} known[MAX_KNOWN];
static size_t known_count;

static size_t known_slot(const char *address) {
    size_t slot = ((uintptr_t)address >> 4) * 0x9E3779B97F4A7C15u >> 51;
    while (known[slot].address && known[slot].address != address) slot = (slot + 1) % MAX_KNOWN;
    return slot;
}

static int kind_of(const char *address) {
    size_t slot = known_slot(address);
    return known[slot].address ? known[slot].kind : UNKNOWN;
}

/* The GIL guards these two. */
void perfnb_know(char *address, int is_root) {
    size_t slot = known_slot(address);
    if (known[slot].address || known_count == MAX_KNOWN / 2) return;
    known[slot].kind = is_root ? ROOT : USERS_GLOBALS, known_count++;
    known[slot].address = address;
}

void perfnb_set_layout(const Layout *given) {
    layout = *given, known_count = 0;
    memset(known, 0, sizeof known);
}

/* The table of sites. */

void clear_sites(void) {
    memset(slots, 0, sizeof slots);
    site_count = 1, names_used = 0, has_lost = 0;
}

int has_lost_sites(void) { return has_lost; }
size_t perfnb_site_count(void) { return site_count; }
const Site *perfnb_sites(void) { return sites; }

/* Copies it to the end of the names, and returns the place after it. */
static uint32_t *append(uint32_t *at, char *text) {
    ssize_t length = PyUnicode_GetLength(text);
    if (length < MAX_NAME) return PyUnicode_AsUCS4(text, at, MAX_NAME, 1) + length + 1;
    *at = 0;
    return at + 1;
}

/* The function is no part of the key, so that a line and the comprehensions in it have one site. */
static int site_for(char *file, char *function, int line, int caller) {
    uint32_t *first = names + names_used, *second = append(first, file);
    uint64_t key = (uint64_t)line << 32 | (uint64_t)caller << 16;
    for (const uint32_t *each = first; each < second; each++) key = (key << 7 | key >> 57) * 0x100000001B3u + *each;
    size_t slot = key * 0x9E3779B97F4A7C15u >> 50;
    for (; slots[slot]; slot = (slot + 1) % SLOTS)
        if (sites[slots[slot]].key == key) return slots[slot];
    uint32_t *end = append(second, function);
    if (site_count == MAX_SITES || end + 2 * MAX_NAME > names + NAMES_ROOM) return has_lost = 1, NO_SITE;
    sites[site_count] = (Site){key, first, second, line, caller};
    names_used = (size_t)(end - names);
    return slots[slot] = (uint16_t)site_count++;
}

/* Reading frames. */

static char *pointer_at(char *base, int64_t offset) { return base ? *(char **)(base + offset) : NULL; }

static int line_of(char *frame, char *code) {
    int64_t offset = pointer_at(frame, layout.instruction) - (code + layout.bytecode);
    int line = -1;
    if (offset < 2 * (int64_t)pointer_at(code, layout.units))
        for (; line < 0 && offset >= 0; offset -= 2) line = PyCode_Addr2Line(code, (int)offset);
    return line < 0 ? PyCode_Addr2Line(code, -1) : line;
}

static int innermost_site(char *frame, int generated_left) {
    for (int depth = 0; frame && depth < MAX_FRAMES; depth++, frame = pointer_at(frame, layout.previous)) {
        char *code = (char *)((uintptr_t)pointer_at(frame, layout.code) & ~(uintptr_t)TAG_BITS);
        if (pointer_at(code, layout.type) != layout.code_type) continue; /* the interpreter's own frame */
        if (kind_of(code) == ROOT) break;
        if (kind_of(pointer_at(frame, layout.globals)) != USERS_GLOBALS) continue;
        char *file = pointer_at(code, layout.file);
        int may_be_generated = generated_left && PyUnicode_GetLength(file) && PyUnicode_ReadChar(file, 0) == '<';
        int caller = may_be_generated ? innermost_site(pointer_at(frame, layout.previous), generated_left - 1) : 0;
        return site_for(file, pointer_at(code, layout.function), line_of(frame, code), caller);
    }
    return NO_SITE;
}

static int site_of(char *thread) {
    char *holder = layout.cframe < 0 ? thread : pointer_at(thread, layout.cframe);
    return innermost_site(pointer_at(holder, layout.current_frame), 4);
}

int runs_the_cell(void) { return PyGILState_GetThisThreadState() == layout.cell_thread; }

/* A library's thread works for the cell's line, which stands still while that thread holds the GIL. */
int current_site(void) {
    char *thread = PyGILState_GetThisThreadState();
    int site = site_of(thread);
    if (site || !thread || thread == layout.cell_thread || thread != layout.attached_thread()) return site;
    return site_of(layout.cell_thread);
}
