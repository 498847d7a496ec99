/* Files of zeros, made ahead of time, that become the next segments of a busy journal.
 *
 * In a segment that is only reserved, the recording thread must get each page from the kernel,
 * which adds a sixth to the cost of a span. The pages of these files are in memory already. Each is
 * made by a short-lived thread that never takes the GIL, as waiting for that would make it late.
 *
 * Many virtual machines give free memory back to their host within seconds, and getting it again can
 * cost a quarter of a span. So the latest files are held by a mapping, which keeps their pages after
 * the deliverer has removed them, and the oldest is let go just before the next is made.
 */

#include "accelerator.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>

#define MAX_THREADS 2 /* On a busy machine or a slow disk, further orders are ignored. */
#define MAX_HELD 6
#define HELD_S 10 /* Much later, the kernel would write them out to the disk. */

typedef struct {
    char draft[PATH_MAX], path[PATH_MAX];
    size_t size;
    unsigned cancellations; /* The order is void once the count has moved on from this. */
} Order;

static pthread_mutex_t making = PTHREAD_MUTEX_INITIALIZER;
static _Atomic unsigned cancellations, threads;

/* These are guarded by `making`, and the oldest comes first. */
static struct {
    void *mapping;
    time_t since;
} held[MAX_HELD];
static _Atomic unsigned held_count;

static time_t seconds(void) { return system_ns() / 1000000000; }

static void hold(int file) {
    void *mapping = mmap(NULL, 1, PROT_NONE, MAP_SHARED, file, 0);
    if (mapping == MAP_FAILED) return;
    madvise(mapping, 1, MADV_DONTFORK);
    held[held_count].mapping = mapping, held[held_count].since = seconds();
    held_count++;
}

static bool has_expired(void) { return held_count && seconds() - held[0].since > HELD_S; }

static void release_oldest(void) {
    munmap(held[0].mapping, 1);
    memmove(held, held + 1, --held_count * sizeof *held);
}

static void reset_in_child(void) {
    pthread_mutex_init(&making, NULL);
    threads = held_count = 0;
}

int init_preallocation(void) {
    return pthread_atfork(NULL, NULL, reset_in_child) ? (PyErr_NoMemory(), -1) : 0;
}

static bool write_zeros(const char *path, size_t size) {
    /* Some filesystems cache what one write gives them as one page. Larger ones than this can make
     * each fault many times slower. */
    static char zeros[128 << 10];
    if (held_count == MAX_HELD) release_oldest();
    int file = open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (file < 0) return false;
    bool ok = posix_fallocate(file, 0, (off_t)size) == 0;
    for (size_t part; ok && (part = Py_MIN(size, sizeof zeros)); size -= part) {
        sched_yield(); /* The job may be waiting for this CPU, and a late file does no harm. */
        ok = write(file, zeros, part) == (ssize_t)part;
    }
    if (ok) hold(file);
    while (!ok && held_count) release_oldest(); /* The disk may be full. */
    return close(file) == 0 && ok;
}

static void *make_file(void *argument) {
    Order *order = argument;
    pthread_mutex_lock(&making);
    if (order->cancellations == cancellations &&
        (!write_zeros(order->draft, order->size) || rename(order->draft, order->path) < 0))
        unlink(order->draft);
    pthread_mutex_unlock(&making);
    free(order);
    threads--;
    return NULL;
}

/* The thread inherits a mask that leaves every signal to the job's own threads. */
static bool start_thread(Order *order) {
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool ok = threads++ < MAX_THREADS && pthread_create(&thread, NULL, make_file, order) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (ok) pthread_detach(thread);
    else threads--;
    return ok;
}

/* The file appears whole, or not at all. */
PyObject *preallocate(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *path;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "yn", &path, &size)) return NULL;
    Order *order = malloc(sizeof *order);
    if (order && snprintf(order->draft, PATH_MAX, "%s.draft", path) < PATH_MAX) {
        strcpy(order->path, path);
        order->size = (size_t)size, order->cancellations = cancellations;
        if (start_thread(order)) Py_RETURN_NONE;
    }
    free(order);
    Py_RETURN_NONE;
}

/* None of the files that were ordered so far appears after this has returned. */
PyObject *cancel_preallocation(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    cancellations++;
    PyThreadState *state = PyEval_SaveThread();
    pthread_mutex_lock(&making);
    while (held_count) release_oldest();
    pthread_mutex_unlock(&making);
    PyEval_RestoreThread(state);
    Py_RETURN_NONE;
}

PyObject *release_old_files(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    if (!held_count || pthread_mutex_trylock(&making)) Py_RETURN_NONE;
    PyThreadState *state = has_expired() ? PyEval_SaveThread() : NULL;
    while (state && has_expired()) release_oldest();
    pthread_mutex_unlock(&making);
    if (state) PyEval_RestoreThread(state);
    Py_RETURN_NONE;
}
