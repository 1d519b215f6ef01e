/* What the driver double tells the CUPTI double. Both are steered by DOUBLE_* environment variables. */

#include <cupti.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    uint32_t function; /* a driver callback id */
    CUpti_ActivityKind kind;
    int device, stream;
    size_t bytes;
    int how, from, to; /* the type of copy, wait or memory operation, and a copy's memory kinds */
    const char *kernel;
    int shape[7]; /* a launch's grid, block and dynamic shared memory */
} Call;

extern void (*double_observer)(const Call *);
extern void (*double_returning)(uint32_t function);

static inline long setting(const char *name, long otherwise) {
    const char *text = getenv(name);
    return text ? atol(text) : otherwise;
}

/* Logs the call to DOUBLE_LOG. DOUBLE_FAIL_<function> makes it return that status, or crash if it is -1. */
static inline int entered(const char *function) {
    const char *path = getenv("DOUBLE_LOG");
    FILE *log = path ? fopen(path, "a") : NULL;
    if (log) fprintf(log, "%s\n", function), fclose(log);
    char name[99];
    snprintf(name, sizeof name, "DOUBLE_FAIL_%s", function);
    if (setting(name, 0) < 0) abort();
    return setting(name, 0);
}

#define ENTER for (int status = entered(__func__); status;) return status
