/* Files of zeros, made ahead of time, that become the next segments of a busy journal.
 *
 * In a segment that is only reserved, the recording thread must get each page from the kernel,
 * which adds a sixth to the cost of a span. The pages of these files are in memory already. Each is
 * made by a short-lived thread that never takes the GIL, as waiting for that would make it late.
 */

#include "accelerator.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>

#define MAX_THREADS 2 /* On a busy machine or a slow disk, further orders are ignored. */

typedef struct {
    char draft[PATH_MAX], path[PATH_MAX];
    size_t size;
    unsigned cancellations; /* The order is void once the count has moved on from this. */
} Order;

static pthread_mutex_t making = PTHREAD_MUTEX_INITIALIZER;
static _Atomic unsigned cancellations, threads;

static void reset_in_child(void) {
    pthread_mutex_init(&making, NULL);
    threads = 0;
}

int init_preallocation(void) {
    return pthread_atfork(NULL, NULL, reset_in_child) ? (PyErr_NoMemory(), -1) : 0;
}

static bool write_zeros(const char *path, size_t size) {
    /* Some filesystems cache what one write gives them as one page. Larger ones than this can make
     * each fault many times slower. */
    static char zeros[128 << 10];
    int file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (file < 0) return false;
    bool ok = posix_fallocate(file, 0, (off_t)size) == 0;
    for (size_t part; ok && (part = Py_MIN(size, sizeof zeros)); size -= part) {
        sched_yield(); /* The job may be waiting for this CPU, and a late file does no harm. */
        ok = write(file, zeros, part) == (ssize_t)part;
    }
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
    pthread_mutex_unlock(&making);
    PyEval_RestoreThread(state);
    Py_RETURN_NONE;
}
