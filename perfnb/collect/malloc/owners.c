/* Charges each block to the line that allocated it, until it is freed.
 *
 * Large blocks are all recorded. Of small ones, one in every so many bytes is, and stands for the rest. What a
 * native thread allocates is pending until a Python thread can tell which line was waiting for it.
 * All tables are static, so that recording makes no system call and no allocation. */

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "counter.h"

enum { MIN_INTERVAL = 1 << 15, MAX_INTERVAL = 1 << 18, SAMPLES_OF_A_SITE = 512 };
enum { BUCKET_BITS = 16, MAX_CHARGES = 1 << 21, PENDING = NO_SITE };

typedef struct {
    int64_t held, peak;
} Account;

typedef struct {
    void *block;
    int64_t bytes;
    uint32_t next, next_pending;
    uint16_t site, is_listed; /* as pending */
} Charge;

_Atomic int finds_owners;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Account accounts[MAX_SITES], total;
static Charge charges[MAX_CHARGES]; /* the first is not used */
static _Atomic uint32_t buckets[1 << BUCKET_BITS], first_pending;
static uint32_t charge_count, first_free;
static int has_lost;

static _Atomic uint32_t *bucket_of(const void *block) {
    return buckets + (((uintptr_t)block >> 4) * 0x9E3779B97F4A7C15u >> (64 - BUCKET_BITS));
}

static int has_charges(const void *block) {
    return finds_owners && atomic_load_explicit(bucket_of(block), memory_order_relaxed);
}

/* With the lock held. */

static void change(Account *account, int64_t bytes) {
    if ((account->held += bytes) > account->peak) account->peak = account->held;
}

static void adjust(Charge *charge, int64_t bytes) {
    charge->bytes += bytes;
    change(accounts + charge->site, bytes), change(&total, bytes);
}

static void link_charge(uint32_t index, void *block) {
    charges[index].block = block, charges[index].next = *bucket_of(block);
    atomic_store_explicit(bucket_of(block), index, memory_order_relaxed);
}

static void add_charge(void *block, int64_t bytes, int site) {
    uint32_t index = *bucket_of(block);
    while (index && (charges[index].block != block || charges[index].site != site)) index = charges[index].next;
    if (!index) {
        if (first_free) index = first_free, first_free = charges[index].next;
        else if (charge_count < MAX_CHARGES) charges[index = charge_count++].is_listed = 0;
        else has_lost = 1;
        if (!index) return;
        charges[index].bytes = 0, charges[index].site = (uint16_t)site;
        link_charge(index, block);
    }
    Charge *charge = charges + index;
    if (site == PENDING && !charge->is_listed)
        charge->is_listed = 1, charge->next_pending = first_pending, first_pending = index;
    adjust(charge, bytes);
}

/* A block that has grown has a charge for each line that added to it. Without a new place, they end. */
static void move_charges(void *old, void *block, double kept) {
    uint32_t moved = 0, others = 0;
    for (uint32_t index = *bucket_of(old), next; index; index = next) {
        uint32_t *list = charges[index].block == old ? &moved : &others;
        next = charges[index].next, charges[index].next = *list, *list = index;
    }
    atomic_store_explicit(bucket_of(old), others, memory_order_relaxed);
    for (uint32_t index = moved, next; index; index = next) {
        Charge *charge = charges + index;
        next = charge->next;
        adjust(charge, (int64_t)((double)charge->bytes * kept) - charge->bytes);
        if (block) link_charge(index, block);
        else charge->next = first_free, first_free = index;
    }
}

static void settle(int site) {
    Account *account = accounts + site, *pending = accounts + PENDING;
    change(account, pending->peak), change(account, pending->held - pending->peak);
    *pending = (Account){0};
    for (uint32_t index = first_pending; index; index = charges[index].next_pending) {
        charges[index].is_listed = 0;
        if (charges[index].site == PENDING) charges[index].site = (uint16_t)site;
    }
    first_pending = 0;
}

/* From the allocators. */

static int take_lock(void) {
    pthread_mutex_lock(&lock);
    return finds_owners || pthread_mutex_unlock(&lock);
}

/* Fine while memory grows, and coarse while blocks only come and go, where sampling costs the most. */
static void adapt(Sampling *sampling, int64_t held, int64_t held_by_site) {
    int64_t old = sampling->interval, interval = held > sampling->held_before ? old / 2 : old + old / 16;
    int64_t least = MIN_INTERVAL + held_by_site / SAMPLES_OF_A_SITE;
    interval = interval < least ? least : interval;
    sampling->interval = interval > MAX_INTERVAL ? MAX_INTERVAL : interval, sampling->held_before = held;
}

/* The steps vary, so that they cannot fall in with a loop's rhythm. Returns the bytes that they stand for. */
static int64_t step(Sampling *sampling) {
    int64_t bytes = 0;
    while (sampling->left < 0) {
        sampling->random = sampling->random * 1664525 + 1013904223;
        sampling->left += sampling->interval / 2 + (sampling->interval * sampling->random >> 32);
        bytes += sampling->left < 0 ? sampling->interval : 0;
    }
    return bytes;
}

static void record(void *block, int64_t bytes, Sampling *sampling) {
    if (!take_lock()) return;
    int site = current_site();
    if (site && first_pending) settle(site);
    if (sampling) adapt(sampling, total.held, accounts[site].held), bytes += step(sampling);
    if (block && bytes && (site || !runs_the_cell())) add_charge(block, bytes, site);
    pthread_mutex_unlock(&lock);
}

void record_sample(Sampling *sampling, void *block) {
    if (finds_owners) record(block, sampling->interval, sampling);
    else sampling->left = MAX_INTERVAL;
}

void block_taken(void *block, size_t size) {
    static __thread Sampling own;
    if (!finds_owners || !block) return;
    if (size >= MAX_INTERVAL) record(block, (int64_t)size, NULL);
    else if ((own.left -= (int64_t)size) < 0) record_sample(&own, block);
}

__attribute__((noinline)) static void move(void *old, void *block, double kept) {
    if (!take_lock()) return;
    move_charges(old, block, kept);
    pthread_mutex_unlock(&lock);
}

void block_freed(void *block) {
    if (has_charges(block)) move(block, NULL, 0);
}

void block_resized(void *old, size_t before, void *block, size_t after) {
    if ((block != old || after < before) && old && has_charges(old))
        move(old, block, after < before ? (double)after / (double)before : 1);
    if (after > before) block_taken(block, after - before);
}

void settle_pending(void) {
    if (!first_pending || !take_lock()) return;
    int site = current_site();
    if (site) settle(site);
    pthread_mutex_unlock(&lock);
}

void stop_owners_in_child(void) {
    finds_owners = 0;
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

/* From Python. */

void perfnb_settle(void) { settle_pending(); }
const Account *perfnb_accounts(void) { return accounts; }
const Account *perfnb_total(void) { return &total; }

void perfnb_start_owners(size_t sites_used) {
    pthread_mutex_lock(&lock);
    memset(accounts, 0, sites_used * sizeof *accounts);
    if (charge_count > sizeof buckets / 1024) memset(buckets, 0, sizeof buckets);
    else /* a quick cell has touched few */
        for (uint32_t index = 1; index < charge_count; index++) *bucket_of(charges[index].block) = 0;
    clear_sites();
    total = (Account){0}, charge_count = 1, first_free = 0, has_lost = 0;
    first_pending = 0;
    finds_owners = 1;
    pthread_mutex_unlock(&lock);
}

/* Returns whether the tables had room for everything. */
int perfnb_stop_owners(void) {
    pthread_mutex_lock(&lock);
    finds_owners = 0;
    first_pending = 0;
    pthread_mutex_unlock(&lock);
    return !has_lost && !has_lost_sites();
}
