/* Reading the system's clock, and measuring the time-stamp counter against it. */

#include "accelerator.h"

#define VALID_CYCLES 50000
#define PRECISE_CYCLES 500 /* A reading that took longer says too little of when it was made. */
#define MEASURING_NS 10000000
#define TOLERANCE 1024 /* Rates agree within one part in this many, which is twice NTP's slew. */
#define LARGEST_LEAD_NS 100000

Clock last_reading;

/* The kernel keeps time by the counter only if it is steady, and the same on every CPU. */
void init_clock(void) {
    char name[8] = "";
    FILE *source = fopen("/sys/devices/system/clocksource/clocksource0/current_clocksource", "re");
    if (!source) return;
    last_reading.has_counter = fgets(name, sizeof name, source) && !strcmp(name, "tsc\n");
    fclose(source);
}

/* A rate counts only once it has been measured twice, as a suspend or a migration spoils one. It is
 * made slightly low, so that `ticks` lags the next reading. */
static void measure_rate(uint64_t cycles, int64_t ns) {
    static uint64_t first_cycles;
    static int64_t first_ns;
    static double last_rate;
    if ((uint64_t)(ns - first_ns) < MEASURING_NS) return;
    double rate = (double)(ns - first_ns) / (double)(cycles - first_cycles);
    bool is_steady = rate <= 1 && fabs(rate - last_rate) < rate / TOLERANCE;
    last_reading.ns_per_cycle =
        is_steady ? (uint32_t)((rate - rate / TOLERANCE) * (1 << RATE_BITS)) : 0;
    first_cycles = cycles, first_ns = ns, last_rate = rate;
}

int64_t read_clock(uint64_t cycles_before) {
    int64_t ns = system_ns();
    uint64_t cycles = read_counter();
    if (!cycles) return ns;

    /* We can be ahead if the system has just slowed its clock. A larger lead is another clock, such
     * as that of a new time namespace. */
    int64_t lead = ticks_after(last_reading.valid_cycles) - ns;
    bool is_precise = cycles - cycles_before < PRECISE_CYCLES;
    if (lead > 0 && lead < LARGEST_LEAD_NS) ns += lead, last_reading.ns_per_cycle = 0;
    else if (is_precise) measure_rate(cycles, ns);
    last_reading.valid_cycles = is_precise && last_reading.ns_per_cycle ? VALID_CYCLES : 0;
    last_reading.cycles = cycles;
    return last_reading.ns = ns;
}
