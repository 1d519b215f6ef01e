/* A stand-in for NVIDIA's driver, declared by the real cuda.h. Its devices are host memory. */

#include "double.h"
#include <time.h>

#define STARTED ENTER; if (!started) return CUDA_ERROR_NOT_INITIALIZED
#define CURRENT STARTED; if (!depth) return CUDA_ERROR_INVALID_CONTEXT
#define DEVICE (stack[depth - 1]->device)
#define REPORT(name, ...) \
    if (double_observer) \
    double_observer(&(Call){.function = CUPTI_DRIVER_TRACE_CBID_##name, .device = DEVICE, __VA_ARGS__})
#define KIND(name) .kind = CUPTI_ACTIVITY_KIND_##name
#define STREAM(handle) .stream = (handle) ? (int)(intptr_t)(handle) : 7

/* Each stream runs by itself, as a non-blocking one does, and is busy until some time on the host's clock. */
enum { STREAMS = 64, EVENT_NS = 2000 };
struct CUctx_st { int device, references; size_t used, limits[3]; uint64_t busy_until[STREAMS]; };
struct CUevent_st { uint64_t time; unsigned flags; };
typedef struct { size_t bytes, padding; } Block;

void (*double_observer)(const Call *);
void (*double_returning)(uint32_t);
static struct CUctx_st primary[8];
static __thread CUcontext stack[16];
static __thread int depth;
static int started, streams = 12;
static void *pinned[64];

static size_t total(void) { return setting("DOUBLE_MEMORY", 1L << 29); }

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static uint64_t later(uint64_t a, uint64_t b) { return a > b ? a : b; }
static void wait_until(uint64_t time) { while (now() < time) continue; }
static uint64_t *busy(CUstream stream) { return &stack[depth - 1]->busy_until[(intptr_t)stream % STREAMS]; }
static uint64_t occupy(CUstream stream, uint64_t ns) { return *busy(stream) = later(now(), *busy(stream)) + ns; }

static uint64_t idle_at(CUcontext context) {
    uint64_t time = 0;
    for (int i = 0; i < STREAMS; i++) time = later(time, context->busy_until[i]);
    return time;
}

static int host_kind(const void *address) {
    for (int i = 0; i < 64; i++)
        if (pinned[i] == address) return CUPTI_ACTIVITY_MEMORY_KIND_PINNED;
    return CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE;
}

CUresult cuInit(unsigned flags) { ENTER; started = 1; return 0; }
CUresult cuDriverGetVersion(int *version) { ENTER; *version = setting("DOUBLE_DRIVER", 13000); return 0; }
CUresult cuDeviceGetCount(int *count) { STARTED; *count = setting("DOUBLE_DEVICES", 2); return 0; }
CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) { STARTED; *bytes = total(); return 0; }

CUresult cuGetErrorName(CUresult error, const char **name) {
    *name = error == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY"
          : error == CUDA_ERROR_NO_DEVICE     ? "CUDA_ERROR_NO_DEVICE" : NULL;
    return *name ? 0 : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
    STARTED;
    snprintf(name, size, "Double %d", device);
    return 0;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    STARTED;
    *value = attribute == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID ? 0x3b + device : 0;
    if (*value || attribute == CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID || attribute == CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID) return 0;
    *value = 1 << 20;
    return attribute == CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE ? 0 : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    STARTED;
    *active = primary[device].references > 0;
    return 0;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    STARTED;
    if (!primary[device].references++) entered("context_created");
    primary[device].device = device;
    *context = &primary[device];
    return 0;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) { STARTED; primary[device].references--; return 0; }

CUresult cuCtxGetCurrent(CUcontext *context) {
    STARTED;
    *context = depth ? stack[depth - 1] : NULL;
    if (double_returning) double_returning(CUPTI_DRIVER_TRACE_CBID_cuCtxGetCurrent);
    return 0;
}

int double_is_started(void) { return started; }
CUresult cuCtxGetDevice(CUdevice *device) { CURRENT; *device = DEVICE; return 0; }
CUresult cuCtxPushCurrent(CUcontext context) { STARTED; stack[depth++] = context; return 0; }
CUresult cuCtxPopCurrent(CUcontext *context) { CURRENT; *context = stack[--depth]; return 0; }

/* As cuCtxCreate would, whose parameters change between releases. */
void double_push_own_context(int device) {
    stack[depth] = calloc(1, sizeof(struct CUctx_st));
    stack[depth++]->device = device;
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value) {
    CURRENT;
    if (limit == CU_LIMIT_PRINTF_FIFO_SIZE) return CUDA_ERROR_UNSUPPORTED_LIMIT;
    stack[depth - 1]->limits[limit] = limit == CU_LIMIT_MALLOC_HEAP_SIZE ? value / 2 : value;
    return 0;
}

CUresult cuCtxGetLimit(size_t *value, CUlimit limit) { CURRENT; *value = stack[depth - 1]->limits[limit]; return 0; }

CUresult cuCtxSynchronize(void) {
    CURRENT;
    wait_until(idle_at(stack[depth - 1]));
    REPORT(cuCtxSynchronize, KIND(SYNCHRONIZATION), .stream = -1,
           .how = CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_CONTEXT_SYNCHRONIZE);
    return 0;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) { CURRENT; *stream = (CUstream)(intptr_t)++streams; return 0; }
CUresult cuStreamDestroy(CUstream stream) { CURRENT; return 0; }

#define STREAM_CALL(name, type, effect, ...) \
    CUresult name(CUstream stream, ##__VA_ARGS__) { \
        CURRENT; \
        effect; \
        REPORT(name, KIND(SYNCHRONIZATION), STREAM(stream), .how = CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_##type); \
        return 0; \
    }
STREAM_CALL(cuStreamSynchronize, STREAM_SYNCHRONIZE, wait_until(*busy(stream)))
STREAM_CALL(cuStreamQuery, STREAM_SYNCHRONIZE, )
STREAM_CALL(cuStreamWaitEvent, STREAM_WAIT_EVENT, if (event) *busy(stream) = later(*busy(stream), event->time),
            CUevent event, unsigned flags)

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    CURRENT;
    *event = calloc(1, sizeof **event);
    (*event)->flags = flags;
    return 0;
}

CUresult cuEventDestroy(CUevent event) { CURRENT; free(event); return 0; }
CUresult cuEventRecord(CUevent event, CUstream stream) { CURRENT; event->time = occupy(stream, EVENT_NS); return 0; }
CUresult cuEventQuery(CUevent event) { CURRENT; return now() < event->time ? CUDA_ERROR_NOT_READY : 0; }
CUresult cuEventSynchronize(CUevent event) { CURRENT; wait_until(event->time); return 0; }
CUresult cuCtxRecordEvent(CUcontext context, CUevent event) { CURRENT; event->time = idle_at(context); return 0; }

CUresult cuCtxWaitEvent(CUcontext context, CUevent event) {
    CURRENT;
    for (int i = 0; i < STREAMS; i++) context->busy_until[i] = later(context->busy_until[i], event->time);
    return 0;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    CURRENT;
    if ((start->flags | end->flags) & CU_EVENT_DISABLE_TIMING) return CUDA_ERROR_INVALID_HANDLE;
    if (now() < later(start->time, end->time)) return CUDA_ERROR_NOT_READY;
    *milliseconds = (end->time - start->time) / 1e6;
    return 0;
}

CUresult cuMemGetInfo(size_t *free, size_t *all) {
    CURRENT;
    *all = total(), *free = total() - stack[depth - 1]->used;
    return 0;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    CURRENT;
    size_t *used = &stack[depth - 1]->used;
    if (bytes > total() - *used) return CUDA_ERROR_OUT_OF_MEMORY;
    Block *block = calloc(1, sizeof(Block) + bytes);
    *used += block->bytes = bytes;
    if (*used > total() / 2) entered("card_half_full");
    *address = (CUdeviceptr)(block + 1);
    REPORT(cuMemAlloc_v2, KIND(MEMORY2), .bytes = bytes, .to = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE,
           .how = CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION);
    return 0;
}

CUresult cuMemFree(CUdeviceptr address) {
    CURRENT;
    Block *block = (Block *)address - 1;
    stack[depth - 1]->used -= block->bytes;
    REPORT(cuMemFree_v2, KIND(MEMORY2), .bytes = block->bytes, .to = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE,
           .how = CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE);
    free(block);
    return 0;
}

CUresult cuMemAllocHost(void **address, size_t bytes) {
    CURRENT;
    static int count;
    *address = pinned[count++ % 64] = calloc(1, bytes);
    REPORT(cuMemAllocHost_v2, KIND(MEMORY2), .bytes = bytes, .to = CUPTI_ACTIVITY_MEMORY_KIND_PINNED,
           .how = CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION);
    return 0;
}

CUresult cuMemFreeHost(void *address) { CURRENT; return 0; /* kept, so that no pageable block reuses it */ }

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) {
    CURRENT;
    memcpy((void *)to, from, bytes);
    if (setting("DOUBLE_CORRUPT", 0)) *(char *)to ^= 1;
    REPORT(cuMemcpyHtoD_v2, KIND(MEMCPY), STREAM(0), .bytes = bytes, .how = CUPTI_ACTIVITY_MEMCPY_KIND_HTOD,
           .from = host_kind(from), .to = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE);
    return 0;
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) {
    CURRENT;
    memcpy(to, (void *)from, bytes);
    REPORT(cuMemcpyDtoH_v2, KIND(MEMCPY), STREAM(0), .bytes = bytes, .how = CUPTI_ACTIVITY_MEMCPY_KIND_DTOH,
           .from = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE, .to = host_kind(to));
    return 0;
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
    CURRENT;
    memmove((void *)to, (void *)from, bytes);
    REPORT(cuMemcpyDtoD_v2, KIND(MEMCPY), STREAM(0), .bytes = bytes, .how = CUPTI_ACTIVITY_MEMCPY_KIND_DTOD,
           .from = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE, .to = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE);
    return 0;
}

CUresult cuMemcpyPeer(CUdeviceptr to, CUcontext there, CUdeviceptr from, CUcontext here, size_t bytes) {
    CURRENT;
    REPORT(cuMemcpyPeer, KIND(MEMCPY2), STREAM(0), .bytes = bytes);
    return 0;
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t bytes) {
    CURRENT;
    memset((void *)to, value, bytes);
    REPORT(cuMemsetD8_v2, KIND(MEMSET), STREAM(0), .bytes = bytes);
    return 0;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) { CURRENT; *module = (CUmodule)strdup(image); return 0; }
CUresult cuModuleUnload(CUmodule module) { CURRENT; free(module); return 0; }

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    CURRENT;
    *function = (CUfunction)strdup(name);
    return strstr((char *)module, name) ? 0 : CUDA_ERROR_NOT_FOUND;
}

/* Every kernel that takes a parameter adds one to the counter that it points to, except perfnb's hold.
 * One called takes_N runs for N nanoseconds. A launch costs the host DOUBLE_LAUNCH_NS. */
CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned i, unsigned j, unsigned k,
                        unsigned shared, CUstream stream, void **parameters, void **extra) {
    CURRENT;
    uint64_t ns = 0;
    if (!strcmp((char *)function, "perfnb_hold")) ns = *(uint64_t *)parameters[0];
    else if (parameters) ++**(uint32_t **)parameters[0];
    sscanf((char *)function, "takes_%lu", &ns);
    wait_until(now() + setting("DOUBLE_LAUNCH_NS", 0));
    occupy(stream, ns);
    REPORT(cuLaunchKernel, KIND(CONCURRENT_KERNEL), STREAM(stream), .kernel = (char *)function,
           .shape = {x, y, z, i, j, k, shared});
    return 0;
}
