/* Reads which instruction a Python thread is on, without the GIL.
 *
 * A thread that waits for the GIL gets it only at a call or at the end of a loop, and so cannot see the lines
 * between those. The frames change while they are read here, and may be unmapped. So they are copied by the
 * kernel, and only addresses are kept, which peeker.py looks up among the code objects that it holds.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

enum { DEPTH = 122, ROOM = 256, PAGE = 4096, FRAME = 128, TURNS_OF_A_QUICK_RUN = 4, READS_OF_A_LOOK = 5 };
/* Of a deeper stack than DEPTH, so many of the innermost frames are kept, and for the rest the outermost. */
enum { INNER = 32, OUTER = DEPTH - INNER, MAX_FRAMES = 20000 };

/* The looks that found one stack. */
typedef struct {
    uint64_t wall_ns, cpu_ns, looks;
    uint64_t stuck_ns; /* the CPU time of those that found the same instruction as the look before */
    uint64_t awaiting; /* the instruction of the coroutine that is followed */
    uint64_t depth, instructions[DEPTH];
} Peek;

typedef struct {
    /* peeker.py writes these two in place. The second leads to the pointer to a coroutine's frame, or is 0. */
    volatile int64_t paused, followed;
    int64_t thread_state, cframe, current_frame, previous, instruction, interval_ns;
    uint64_t woken_at, woken_cpu; /* where the next look's times begin; 0 once that is known to the thread */
    uint64_t outermost;           /* the frame at which the thread's stack ends */
    pid_t pid;
    clockid_t clock;
    pthread_mutex_t lock;
    pthread_cond_t wake, lasts;
    int stopped, asleep, count;
    uint64_t turns; /* since it was woken */
    Peek peeks[ROOM];
} Peeker;

static uint64_t read_clock(clockid_t clock) {
    struct timespec now = {0, 0};
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static size_t copy(const Peeker *self, void *to, uint64_t from, size_t size) {
    struct iovec local = {to, size}, remote = {(void *)from, size};
    ssize_t copied = process_vm_readv(self->pid, &local, 1, &remote, 1, 0);
    return copied < 0 ? 0 : copied;
}

static uint64_t word(const Peeker *self, uint64_t address) {
    uint64_t value = 0;
    return copy(self, &value, address, sizeof value) == sizeof value ? value : 0;
}

/* Returns the last frame that it read. */
static uint64_t read_stack(const Peeker *self, Peek *peek) {
    char block[PAGE + FRAME];
    uint64_t start = 0, size = 0, last = 0, needed = self->instruction + 8;
    uint64_t holder = self->cframe < 0 ? (uint64_t)self->thread_state : word(self, self->thread_state + self->cframe);
    uint64_t frame = word(self, holder + self->current_frame);
    uint64_t outer[OUTER], count = 0; /* a ring */
    for (; frame && count < MAX_FRAMES; count++) {
        /* Callers lie just below their callees, so one read usually serves many frames. */
        if (frame < start || size < needed || frame - start > size - needed) {
            start = frame - frame % PAGE;
            size = copy(self, block, start, frame - start + needed);
            if (size < frame - start + needed) break;
        }
        const char *fields = block + ((last = frame) - start);
        memcpy(count < INNER ? peek->instructions + count : outer + count % OUTER, fields + self->instruction, 8);
        memcpy(&frame, fields + self->previous, 8);
    }
    peek->depth = count < DEPTH ? count : DEPTH;
    for (uint64_t i = INNER; i < peek->depth; i++) peek->instructions[i] = outer[(count - peek->depth + i) % OUTER];
    return last;
}

/* Under a line that makes many quick calls, a third of the reads can follow a frame that has just ended. */
static void read_whole_stack(const Peeker *self, Peek *peek) {
    for (int reads = 0; reads < READS_OF_A_LOOK; reads++)
        if (read_stack(self, peek) == self->outermost) return;
}

static void keep(Peeker *self, const Peek *peek) {
    for (Peek *each = self->peeks; each < self->peeks + self->count; each++) {
        int is_alike = each->depth == peek->depth && each->awaiting == peek->awaiting;
        if (is_alike && !memcmp(each->instructions, peek->instructions, 8 * peek->depth)) {
            each->wall_ns += peek->wall_ns, each->cpu_ns += peek->cpu_ns;
            each->looks += peek->looks, each->stuck_ns += peek->stuck_ns;
            return;
        }
    }
    if (self->count < ROOM) self->peeks[self->count++] = *peek;
}

/* Call it on the thread to watch. `cframe` is -1 where the thread state points straight to the frame. */
Peeker *perfnb_peeker_open(int64_t thread_state, int64_t cframe, int64_t current_frame, int64_t previous,
                           int64_t instruction, int64_t interval_ns) {
    Peeker *self = malloc(sizeof *self);
    if (!self) return NULL;
    self->paused = self->asleep = 1, self->followed = self->stopped = self->count = 0, self->pid = getpid();
    self->thread_state = thread_state, self->cframe = cframe, self->current_frame = current_frame;
    self->previous = previous, self->instruction = instruction, self->interval_ns = interval_ns;
    int can_read = word(self, (uint64_t)&self->paused) == 1; /* a container may forbid the call */
    if (!can_read || instruction + 8 > FRAME || pthread_getcpuclockid(pthread_self(), &self->clock)) {
        free(self);
        return NULL;
    }
    pthread_condattr_t steady;
    pthread_condattr_init(&steady);
    pthread_condattr_setclock(&steady, CLOCK_MONOTONIC);
    pthread_cond_init(&self->wake, &steady);
    pthread_cond_init(&self->lasts, NULL);
    pthread_mutex_init(&self->lock, NULL);
    return self;
}

/* Looks until it is stopped. The pauses vary, so that they cannot fall in step with a loop. */
void perfnb_peeker_run(Peeker *self) {
    uint64_t wall = 0, cpu = 0, top = 0;
    unsigned seed = read_clock(CLOCK_MONOTONIC);
    pthread_mutex_lock(&self->lock);
    while (!self->stopped) {
        if (self->asleep) {
            pthread_cond_wait(&self->wake, &self->lock);
            continue;
        }
        if (self->woken_at) wall = self->woken_at, cpu = self->woken_cpu, self->woken_at = 0;
        uint64_t due = wall + self->interval_ns / 2 + rand_r(&seed) % self->interval_ns;
        struct timespec until = {due / 1000000000, due % 1000000000};
        pthread_cond_timedwait(&self->wake, &self->lock, &until);
        if (self->asleep || self->woken_at) continue;
        if (++self->turns == TURNS_OF_A_QUICK_RUN) pthread_cond_signal(&self->lasts);
        Peek peek;
        int paused = self->paused;
        if (!paused) read_whole_stack(self, &peek);
        uint64_t wall_now = read_clock(CLOCK_MONOTONIC), cpu_now = read_clock(self->clock);
        if (!paused && peek.depth) {
            peek.wall_ns = wall_now - wall, peek.cpu_ns = cpu_now - cpu;
            peek.looks = 1, peek.stuck_ns = peek.instructions[0] == top ? peek.cpu_ns : 0;
            top = peek.instructions[0];
            uint64_t followed = self->followed;
            peek.awaiting = followed ? word(self, word(self, followed) + self->instruction) : 0;
            keep(self, &peek);
        }
        wall = wall_now, cpu = cpu_now;
    }
    pthread_mutex_unlock(&self->lock);
}

/* Moves what it has found to a buffer of ROOM peeks, and returns their number. */
int perfnb_peeker_take(Peeker *self, Peek *buffer) {
    pthread_mutex_lock(&self->lock);
    int count = self->count;
    memcpy(buffer, self->peeks, count * sizeof *buffer);
    self->count = 0;
    pthread_mutex_unlock(&self->lock);
    return count;
}

/* A pause makes no system call, and so leaves the thread ticking. This one is for long ones. */
void perfnb_peeker_sleep(Peeker *self) {
    pthread_mutex_lock(&self->lock);
    self->asleep = 1;
    pthread_mutex_unlock(&self->lock);
}

/* Call it on the thread to watch. */
void perfnb_peeker_wake(Peeker *self) {
    Peek still;
    pthread_mutex_lock(&self->lock);
    self->outermost = read_stack(self, &still);
    self->asleep = self->count = self->turns = self->followed = 0;
    self->woken_at = read_clock(CLOCK_MONOTONIC), self->woken_cpu = read_clock(self->clock);
    pthread_mutex_unlock(&self->lock);
    pthread_cond_signal(&self->wake);
}

/* Returns once it has been awake for some turns, or is stopped. Call it without the GIL. */
void perfnb_peeker_wait(Peeker *self) {
    pthread_mutex_lock(&self->lock);
    while (!self->stopped && (self->asleep || self->turns < TURNS_OF_A_QUICK_RUN))
        pthread_cond_wait(&self->lasts, &self->lock);
    pthread_mutex_unlock(&self->lock);
}

void perfnb_peeker_stop(Peeker *self) {
    pthread_mutex_lock(&self->lock);
    self->stopped = 1;
    pthread_cond_signal(&self->lasts);
    pthread_cond_signal(&self->wake);
    pthread_mutex_unlock(&self->lock);
}

void perfnb_peeker_close(Peeker *self) { free(self); }
