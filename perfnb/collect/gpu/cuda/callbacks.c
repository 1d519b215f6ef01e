/* The functions that CUPTI calls. It may hold its own lock meanwhile, so they must never wait for the
 * GIL, which rules out Python callbacks. No NVIDIA or Python header is needed: one build serves all. */

#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Activity buffers: handed out empty, queued when CUPTI returns them, and freed once Python has read them. */

enum { BUFFER_BYTES = 1 << 20 };

typedef struct Header {
    struct Header *next;
    size_t filled;
} Header;

static Header *lent, *oldest, *newest;
static size_t queued;

size_t perfnb_most_buffers = 512; /* that may wait to be read */
static size_t discarded, foreign;

/* It never declines, which would crash CUPTI before CUDA 12.9. */
void perfnb_buffer_requested(uint8_t **buffer, size_t *size, size_t *most_records) {
    Header *header = calloc(1, sizeof(Header) + BUFFER_BYTES);
    pthread_mutex_lock(&lock);
    if (header) header->next = lent, lent = header;
    pthread_mutex_unlock(&lock);
    *buffer = header ? (uint8_t *)(header + 1) : NULL;
    *size = header ? BUFFER_BYTES : 0;
    *most_records = 0;
}

/* Another profiler's buffer has no header to read, so ours are known by their addresses. */
static Header *take_back(const uint8_t *buffer) {
    for (Header **link = &lent, *header; (header = *link); link = &header->next) {
        if ((uint8_t *)(header + 1) != buffer) continue;
        *link = header->next;
        header->next = NULL;
        return header;
    }
    return NULL;
}

void perfnb_buffer_completed(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t filled) {
    (void)context, (void)stream, (void)size;
    if (!buffer) return;
    pthread_mutex_lock(&lock);
    Header *header = take_back(buffer);
    if (!header) {
        foreign++;
    } else if (queued >= perfnb_most_buffers) {
        discarded += filled > 0;
        free(header);
    } else {
        header->filled = filled;
        *(oldest ? &newest->next : &oldest) = header;
        newest = header;
        queued++;
    }
    pthread_mutex_unlock(&lock);
}

uint8_t *perfnb_take_buffer(size_t *filled) {
    pthread_mutex_lock(&lock);
    Header *header = oldest;
    if (header) oldest = header->next, queued--;
    pthread_mutex_unlock(&lock);
    if (!header) return NULL;
    *filled = header->filled;
    return (uint8_t *)(header + 1);
}

void perfnb_free_buffer(uint8_t *buffer) { free((Header *)buffer - 1); }

/* The buffers that were not queued since the last call: ours past the limit, and other profilers'. */
void perfnb_take_losses(size_t *past_limit, size_t *of_others) {
    pthread_mutex_lock(&lock);
    *past_limit = discarded, *of_others = foreign;
    discarded = foreign = 0;
    pthread_mutex_unlock(&lock);
}

/* Detaching: while other threads may be calling CUDA, cuptiFinalize is safe only as a CUDA call returns. */

static int (*finalize)(void);
static pthread_t finalizing_thread;

/* Have this thread's next CUDA call end with `function`, or with nothing. Returns whether one was still due. */
int perfnb_finalize_at_exit(int (*function)(void)) {
    pthread_mutex_lock(&lock);
    int was_due = finalize != NULL;
    finalize = function, finalizing_thread = pthread_self();
    pthread_mutex_unlock(&lock);
    return was_due;
}

static void finalize_if_due(void) {
    int (*due)(void) = NULL;
    pthread_mutex_lock(&lock);
    if (finalize && pthread_equal(finalizing_thread, pthread_self())) due = finalize, finalize = NULL;
    pthread_mutex_unlock(&lock);
    if (due) due(); /* without the lock, since it may return buffers */
}

/* Source lines: CUPTI announces each CUDA call on the thread that makes it. That thread's Python frames
 * cannot change until the call returns, so they can be read without the GIL. */

enum { DRIVER_API = 1, RUNTIME_API = 2, API_ENTER = 0, MOST_FRAMES = 2000 };

typedef struct { /* the start of CUpti_CallbackData */
    int site;
    const void *name, *parameters, *result, *symbol, *context;
    uint32_t context_id;
    uint64_t *user_data;
    uint32_t correlation;
} ApiCall;

typedef struct {
    uint64_t start, end, line;
} Span;

typedef struct { /* Python fills it in and owns its memory: see native.py */
    char *(*thread_state)(void);
    int64_t cframe, current_frame, previous, instruction; /* offsets; cframe is -1 where there is none */
    const Span *spans;                                    /* the cell's bytecode, in order of address */
    size_t span_count;
    uint32_t *pairs; /* correlation id, line, correlation id, ... */
    size_t pair_count, most_pairs;
} LineLog;

static LineLog *line_log;

void perfnb_log_lines(LineLog *log) {
    pthread_mutex_lock(&lock);
    line_log = log;
    pthread_mutex_unlock(&lock);
}

static char *pointer_at(char *base, int64_t offset) { return base ? *(char **)(base + offset) : NULL; }

static uint32_t line_at(const LineLog *log, uint64_t instruction) {
    size_t low = 0, high = log->span_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (instruction < log->spans[middle].start) high = middle;
        else if (instruction >= log->spans[middle].end) low = middle + 1;
        else return (uint32_t)log->spans[middle].line;
    }
    return 0;
}

static uint32_t innermost_line(const LineLog *log) {
    char *holder = log->thread_state(); /* NULL on a thread that Python does not know */
    if (log->cframe >= 0) holder = pointer_at(holder, log->cframe);
    char *frame = pointer_at(holder, log->current_frame);
    for (int depth = 0; frame && depth < MOST_FRAMES; depth++, frame = pointer_at(frame, log->previous)) {
        uint32_t line = line_at(log, (uintptr_t)pointer_at(frame, log->instruction));
        if (line) return line;
    }
    return 0;
}

void perfnb_api_called(void *user_data, int domain, uint32_t id, const ApiCall *call) {
    (void)user_data, (void)id;
    if (domain != DRIVER_API && domain != RUNTIME_API) return;
    if (call->site != API_ENTER) {
        finalize_if_due();
        return;
    }
    pthread_mutex_lock(&lock);
    LineLog *log = line_log;
    uint32_t line = log && log->pair_count < log->most_pairs ? innermost_line(log) : 0;
    if (line) {
        log->pairs[2 * log->pair_count] = call->correlation;
        log->pairs[2 * log->pair_count++ + 1] = line;
    }
    pthread_mutex_unlock(&lock);
}
