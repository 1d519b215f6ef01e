/* A stand-in for CUPTI's collection. Its records are the real headers' structures, and NVIDIA's own library
 * (REAL_CUPTI) steps through them and names the callback ids. */

#define _GNU_SOURCE
#include "double.h"
#include <dlfcn.h>
#include <pthread.h>
#include <time.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(dlopen(REAL_CUPTI, RTLD_LAZY), #name))
#define PUT(type, what, ...) \
    do { \
        type record = {.kind = what, __VA_ARGS__}; \
        if (enabled[what]) put(&record, sizeof record); \
    } while (0)

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static CUpti_CallbackFunc subscriber;
static char enabled[CUPTI_ACTIVITY_KIND_COUNT], domains[CUPTI_CB_DOMAIN_SIZE];
static uint8_t *buffer;
static size_t capacity, filled, dropped;
static uint32_t last_id;
static __thread uint32_t enclosing_id;
static __thread int is_returning;
static uint64_t ticks_per_ns = 1;

/* Like real kernels, these have no times until something has waited for them. */
static struct { CUpti_ActivityKernel10 record; uint64_t launched; } running[1 << 17];
static int running_count;

static uint64_t now(void) { /* a clock that Python does not have */
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (1ull << 62) + ticks_per_ns * (time.tv_sec * 1000000000ull + time.tv_nsec);
}

static void deliver(void) {
    if (buffer) complete(NULL, 0, buffer, capacity, filled);
    buffer = NULL, capacity = filled = 0;
}

static void put(const void *record, size_t size) {
    size_t most_records;
    if (filled + size > capacity) deliver(), request(&buffer, &capacity, &most_records);
    if (!buffer && setting("DOUBLE_CUPTI", CUPTI_API_VERSION) < 27) abort(); /* as before CUDA 12.9 */
    if (!buffer || setting("DOUBLE_DROP", 0)) dropped++;
    else memcpy(buffer + filled, record, size), filled += size;
}

static void retire(int finished) {
    for (int i = 0; i < running_count; i++) {
        CUpti_ActivityKernel10 *record = &running[i].record;
        if (finished) record->start = running[i].launched + 5000, record->end = record->start + 2000 * ticks_per_ns;
        put(record, sizeof *record);
    }
    running_count = 0;
}

static uint32_t announce(CUpti_CallbackDomain domain, uint32_t function) {
    CUpti_CallbackData data = {.callbackSite = CUPTI_API_ENTER};
    data.correlationId = enclosing_id ? enclosing_id : ++last_id;
    if (subscriber && domains[domain]) subscriber(NULL, domain, function, &data);
    return data.correlationId;
}

static void returning(uint32_t function) {
    CUpti_CallbackData data = {.callbackSite = CUPTI_API_EXIT};
    if (!subscriber || !domains[CUPTI_CB_DOMAIN_DRIVER_API] || setting("DOUBLE_NO_EXIT_CALLBACK", 0)) return;
    is_returning = 1;
    subscriber(NULL, CUPTI_CB_DOMAIN_DRIVER_API, function, &data);
    is_returning = 0;
}

static void put_call(CUpti_ActivityKind kind, uint32_t function, uint64_t start, uint32_t id) {
    uint32_t thread = setting("DOUBLE_SYSTEM_THREAD_IDS", 0) ? (uint32_t)gettid() : (uint32_t)pthread_self();
    PUT(CUpti_ActivityAPI, kind, .cbid = function, .start = start, .end = now(), .processId = getpid(),
        .threadId = thread, .correlationId = id);
}

static void observe(const Call *call) {
    pthread_mutex_lock(&lock);
    uint64_t start = now(), timed = !setting("DOUBLE_ZERO_TIMES", 0);
    uint32_t id = announce(CUPTI_CB_DOMAIN_DRIVER_API, call->function);
#define WHERE .deviceId = call->device, .contextId = 100 + call->device, .streamId = call->stream, .correlationId = id
#define WHEN .start = timed * start, .end = timed * (start + 1000)
    if (call->kind == CUPTI_ACTIVITY_KIND_MEMCPY)
        PUT(CUpti_ActivityMemcpy6, call->kind, WHERE, WHEN, .bytes = call->bytes, .copyKind = call->how,
            .srcKind = call->from, .dstKind = call->to);
    if (call->kind == CUPTI_ACTIVITY_KIND_MEMCPY2)
        PUT(CUpti_ActivityMemcpyPtoP4, call->kind, WHERE, WHEN, .bytes = call->bytes,
            .copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_PTOP, .srcDeviceId = 5, .dstDeviceId = 6);
    if (call->kind == CUPTI_ACTIVITY_KIND_MEMSET)
        PUT(CUpti_ActivityMemset4, call->kind, WHERE, WHEN, .bytes = call->bytes);
    if (call->kind == CUPTI_ACTIVITY_KIND_MEMORY2)
        PUT(CUpti_ActivityMemory4, call->kind, WHERE, .timestamp = start, .bytes = call->bytes, .address = 4096,
            .memoryKind = call->to, .memoryOperationType = call->how);
    if (call->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL && enabled[call->kind]) {
        running[running_count].record = (CUpti_ActivityKernel10){
            call->kind, WHERE, .name = call->kernel, .registersPerThread = 37, .staticSharedMemory = 128,
            .gridX = call->shape[0], .gridY = call->shape[1], .gridZ = call->shape[2], .blockX = call->shape[3],
            .blockY = call->shape[4], .blockZ = call->shape[5], .dynamicSharedMemory = call->shape[6]};
        running[running_count++].launched = start;
    }
    if (call->kind == CUPTI_ACTIVITY_KIND_SYNCHRONIZATION) {
        retire(timed);
        PUT(CUpti_ActivitySynchronization2, call->kind, WHEN, .type = call->how, .correlationId = id,
            .contextId = 100 + call->device, .streamId = call->stream);
    }
    put_call(CUPTI_ACTIVITY_KIND_DRIVER, call->function, start, id);
    pthread_mutex_unlock(&lock);
}

/* cudaStreamSynchronize. The driver call beneath it may share its correlation id, or have its own. */
void double_runtime_sync(CUstream stream, int same_id) {
    uint64_t start = now();
    uint32_t function = CUPTI_RUNTIME_TRACE_CBID_cudaStreamSynchronize_ptsz_v7000;
    uint32_t id = announce(CUPTI_CB_DOMAIN_RUNTIME_API, function);
    enclosing_id = same_id ? id : 0;
    cuStreamSynchronize(stream);
    enclosing_id = 0;
    put_call(CUPTI_ACTIVITY_KIND_RUNTIME, function, start, id);
}

/* cudaGraphLaunch: one host call, several kernels. */
void double_graph_launch(CUfunction kernel, int count) {
    uint64_t start = now();
    uint32_t function = CUPTI_RUNTIME_TRACE_CBID_cudaGraphLaunch_v10000;
    uint32_t id = enclosing_id = announce(CUPTI_CB_DOMAIN_RUNTIME_API, function);
    while (count--) cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
    enclosing_id = 0;
    put_call(CUPTI_ACTIVITY_KIND_RUNTIME, function, start, id);
}

static void *launch_and_deliver(void *arguments) {
    cuCtxPushCurrent(((void **)arguments)[0]);
    cuLaunchKernel(((void **)arguments)[1], 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
    pthread_mutex_lock(&lock);
    deliver();
    pthread_mutex_unlock(&lock);
    return NULL;
}

/* Returns only when a thread that Python does not know has been through all three callbacks. */
void double_wait_for_worker(CUfunction kernel) {
    pthread_t worker;
    void *arguments[] = {NULL, kernel};
    cuCtxGetCurrent((CUcontext *)arguments);
    deliver();
    pthread_create(&worker, NULL, launch_and_deliver, arguments);
    pthread_join(worker, NULL);
}

static void lend(uint8_t **to, size_t *size, size_t *most) { *to = malloc(*size = 1 << 20); }
static void take(CUcontext context, uint32_t stream, uint8_t *full, size_t size, size_t used) { free(full); }

/* Another profiler registers its own buffers. */
void double_take_over(void) { deliver(), request = lend, complete = take; }

/* torch.profiler, which does not subscribe: it leaves its clock behind, and while it runs CUPTI holds its buffer. */
static uint8_t kinetos[1 << 16];
void double_count_ticks(int per_ns) { ticks_per_ns = per_ns; }
void double_start_kineto(void) { buffer = kinetos + 64, capacity = sizeof kinetos - 64; }
int double_kineto_is_intact(void) { return !memcmp(kinetos, (uint8_t[64]){0}, 64); }

int double_is_idle(void) { return !subscriber && !memchr(enabled, 1, sizeof enabled) && !buffer; }

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc callback, void *data) {
    ENTER;
    if (subscriber) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    subscriber = callback, double_observer = observe, double_returning = returning;
    *handle = (CUpti_SubscriberHandle)&subscriber;
    return 0;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
    ENTER;
    if (handle != (CUpti_SubscriberHandle)&subscriber) return CUPTI_ERROR_INVALID_PARAMETER;
    subscriber = NULL;
    memset(domains, 0, sizeof domains);
    return 0;
}

CUptiResult cuptiEnableDomain(uint32_t on, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain) {
    ENTER;
    domains[domain] = on;
    return handle == (CUpti_SubscriberHandle)&subscriber ? 0 : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc a, CUpti_BuffersCallbackCompleteFunc b) {
    ENTER;
    request = a, complete = b;
    return 0;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
    ENTER;
    if (kind == CUPTI_ACTIVITY_KIND_KERNEL) abort(); /* it would serialise the user's kernels */
    if (kind == setting("DOUBLE_REFUSE_KIND", -1)) return CUPTI_ERROR_NOT_COMPATIBLE;
    enabled[kind] = 1;
    return 0;
}

CUptiResult cuptiActivityFlushAll(uint32_t flag) {
    ENTER;
    pthread_mutex_lock(&lock);
    if (flag == CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) retire(0), deliver();
    pthread_mutex_unlock(&lock);
    return 0;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *count) {
    ENTER;
    *count = dropped, dropped = 0;
    return 0;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) { ENTER; enabled[kind] = 0; return 0; }
CUptiResult cuptiGetVersion(uint32_t *version) { ENTER; *version = setting("DOUBLE_CUPTI", CUPTI_API_VERSION); return 0; }
CUptiResult cuptiGetTimestamp(uint64_t *stamp) { *stamp = now(); return 0; }

int double_is_started(void);

CUptiResult cuptiFinalize(void) {
    ENTER;
    if (double_is_started() && !is_returning) entered("finalized_while_threads_may_submit");
    double_observer = NULL, double_returning = NULL, request = NULL, complete = NULL, subscriber = NULL;
    memset(domains, 0, sizeof domains);
    return 0;
}

CUptiResult cuptiGetResultString(CUptiResult result, const char **text) { return REAL(cuptiGetResultString)(result, text); }

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t function, const char **name) {
    return REAL(cuptiGetCallbackName)(domain, function, name);
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *records, size_t size, CUpti_Activity **record) {
    static __typeof__(&cuptiActivityGetNextRecord) real;
    if (!real) real = REAL(cuptiActivityGetNextRecord);
    return real(records, size, record);
}
