/* What the driver's threads need from the operating system, and their atomic counters. */
#include <stdint.h>
#include <time.h>

#define STACK_BYTES (8 << 20)

#if defined(_WIN32)
#include <process.h>

/* These are declared here because <windows.h> defines macros, such as `near`, that clash with ordinary names. */
__declspec(dllimport) int SwitchToThread(void);
__declspec(dllimport) void Sleep(unsigned long milliseconds);

/* The shortest sleep on Windows can last 15 ms, so a thread yields for longer before it sleeps. */
#define YIELDS_BEFORE_SLEEP 100000
static inline void yield_core(void) { SwitchToThread(); }
static inline void sleep_briefly(void) { Sleep(1); }
static inline double seconds(void) { return (double)clock() / CLOCKS_PER_SEC; }
static inline int start_thread(void *(*work)(void *), void *argument) {
    return _beginthread((void (*)(void *))work, STACK_BYTES, argument) != (uintptr_t)-1;
}
#else
#include <pthread.h>
#include <sched.h>

#define YIELDS_BEFORE_SLEEP 2000
static inline void yield_core(void) { sched_yield(); }
static inline void sleep_briefly(void) { nanosleep(&(struct timespec){0, 20000}, NULL); }
static inline double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}
static inline int start_thread(void *(*work)(void *), void *argument) {
    pthread_t thread;
    pthread_attr_t settings;
    pthread_attr_init(&settings);
    pthread_attr_setstacksize(&settings, STACK_BYTES);
    pthread_attr_setdetachstate(&settings, PTHREAD_CREATE_DETACHED);
    const int started = pthread_create(&thread, &settings, work, argument) == 0;
    pthread_attr_destroy(&settings);
    return started;
}
#endif

#define SPINS_BEFORE_YIELD 10000

static inline int64_t peek(const int64_t *shared) { return __atomic_load_n(shared, __ATOMIC_ACQUIRE); }
static inline int64_t bump(int64_t *shared) { return __atomic_add_fetch(shared, 1, __ATOMIC_ACQ_REL); }
static inline int swap(int64_t *shared, int64_t expected, int64_t wanted) {
    return __atomic_compare_exchange_n(shared, &expected, wanted, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}

/* Most waits are short, so a thread spins at first. Then it offers its core to other threads, and at last it sleeps. */
static inline void back_off(int64_t spins) {
    if (spins > SPINS_BEFORE_YIELD + YIELDS_BEFORE_SLEEP) sleep_briefly();
    else if (spins > SPINS_BEFORE_YIELD) yield_core();
}
