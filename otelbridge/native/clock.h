/* `ticks`, which is the clock behind `time.perf_counter_ns`. Its callers hold the GIL.
 *
 * Asking the system empties the processor's pipeline, which is a fifth of the cost of a span. So for
 * about 20 µs after each reading, `ticks` goes on from it by the time-stamp counter. It never runs
 * backwards, and it stays within about 0.2 µs of the system's clock.
 */

#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define RATE_BITS 28

typedef struct {
    uint64_t cycles;
    int64_t ns;
    uint32_t valid_cycles; /* This is zero if the next call must ask the system too. */
    uint32_t ns_per_cycle; /* This has RATE_BITS after the point. */
    bool has_counter;
} Clock;

extern Clock last_reading;
void init_clock(void);
int64_t read_clock(uint64_t cycles_before);

/* Unlike `ticks`, this needs no GIL. */
static inline int64_t system_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static inline uint64_t read_counter(void) {
#ifdef __x86_64__
    if (last_reading.has_counter) return __builtin_ia32_rdtsc();
#endif
    return 0;
}

static inline int64_t ticks_after(uint64_t cycles) {
    return last_reading.ns + (int64_t)(cycles * last_reading.ns_per_cycle >> RATE_BITS);
}

static inline int64_t ticks(void) {
    uint64_t now = read_counter(), elapsed = now - last_reading.cycles;
    return elapsed < last_reading.valid_cycles ? ticks_after(elapsed) : read_clock(now);
}
