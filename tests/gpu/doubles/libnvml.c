/* NVML, as far as nvidia-ml-py needs it for perfnb's questions. Only the card on bus 3b exists. */

#include <unistd.h>

#include "double.h"

enum { NOT_FOUND = 6, INSUFFICIENT_SIZE = 7 };

typedef struct { unsigned pid; unsigned long long memory; unsigned instance, compute; } Process;
typedef struct { unsigned pid; unsigned long long time; unsigned sm, memory, encoder, decoder; } Sample;

/* This process comes first, then the busy ones, then the idle ones. */
static unsigned pid_at(unsigned place) { return place || setting("DOUBLE_CONTAINER", 0) ? 5000000 + place : getpid(); }
static unsigned present(void) { return 1 + setting("DOUBLE_BUSY", 0) + setting("DOUBLE_IDLE", 0); }

int nvmlInitWithFlags(unsigned flags) { ENTER; return 0; }
int nvmlShutdown(void) { ENTER; return 0; }

int nvmlDeviceGetHandleByPciBusId_v2(const char *address, void **device) {
    *device = (void *)1;
    return strcmp(address, "00000000:3b:00.0") ? NOT_FOUND : 0;
}

int nvmlDeviceGetCurrentClocksEventReasons(void *device, unsigned long long *reasons) {
    *reasons = setting("DOUBLE_THROTTLE", 0);
    return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count, Process *processes) {
    *count = present();
    for (unsigned i = 0; processes && i < *count; i++) processes[i] = (Process){pid_at(i)};
    return processes ? 0 : INSUFFICIENT_SIZE;
}

int nvmlDeviceGetProcessUtilization(void *device, Sample *samples, unsigned *count, unsigned long long since) {
    ENTER;
    *count = present();
    for (unsigned i = 0; samples && i < *count; i++)
        samples[i] = (Sample){pid_at(i), since + 1, i <= setting("DOUBLE_BUSY", 0) ? 40 : 0};
    return samples ? 0 : INSUFFICIENT_SIZE;
}
