/* A stand-in for libnccl, of the version STAND_IN_VERSION. It moves no data, and writes down its calls.
 *
 * The function that STAND_IN_FAILING names fails. With STAND_IN_WARNING it refuses its arguments in those words.
 * The function that STAND_IN_IN_PROGRESS names returns before it is done. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char calls[4096];

static int note(const char *name, int count, const long *arguments) {
  char *end = calls + strlen(calls);
  end += sprintf(end, "%s", name);
  for (int at = 0; at < count; at++) end += sprintf(end, " %d", (int)arguments[at]);
  strcpy(end, "\n");
  if (!strcmp(getenv("STAND_IN_IN_PROGRESS") ?: "", name)) return 7;
  return getenv("STAND_IN_FAILING") && !strcmp(getenv("STAND_IN_FAILING"), name) ? 3 + !!getenv("STAND_IN_WARNING") : 0;
}

#define NOTED(name, count) \
  int nccl##name(long a, long b, long c, long d, long e, long f, long g, long h) { \
    return note(#name, count, (long[]){a, b, c, d, e, f, g, h}); \
  }

NOTED(AllReduce, 7) NOTED(Reduce, 8) NOTED(ReduceScatter, 7) NOTED(Broadcast, 7) NOTED(Bcast, 6)
NOTED(AllGather, 6) NOTED(Scatter, 7) NOTED(Send, 6) NOTED(Recv, 6) NOTED(RedOpDestroy, 1)
NOTED(Signal, 6) NOTED(CommSuspend, 2) NOTED(CommResume, 1) NOTED(CommRevoke, 2)
NOTED(MemFree, 0) NOTED(CommDeregister, 0) NOTED(CommWindowDeregister, 0)

int ncclGetVersion(int *version) { return *version = atoi(getenv("STAND_IN_VERSION")), 0; }
const char *ncclGetErrorString(int result) { return "internal error"; }
const char *ncclGetLastError(void *comm) { return getenv("STAND_IN_WARNING") ?: ""; }
int ncclGroupStart(void) { return 0; }
int ncclGroupEnd(void) { return 0; }
int ncclRedOpCreatePreMulSum(int *op) { return *op = 77, 0; }
int ncclMemAlloc(long *address) { return *address = 4096, note("MemAlloc", 0, NULL); }

int ncclCommRegister(void *comm, void *address, size_t size, long *handle) {
  return note("CommRegister", 0, NULL) ? 3 : (*handle = 1, 0);
}

int ncclCommWindowRegister(void *comm, void *address, size_t size, long *handle) {
  return *handle = 1, note("CommWindowRegister", 0, NULL);
}

/* It writes down the count, then the configuration's size, maxCTAs and forceAlgSelection, then its algSelection. */
int ncclAllReduceConfig(long send, long recv, long count, long type, long op, long comm, long stream, int *config) {
  const char *algorithms = *(char **)(config + 10);
  note("AllReduceConfig", 4, (long[]){count, config[0], config[7], config[12]});
  return algorithms ? note(algorithms, 0, NULL) : 0;
}

int ncclPutSignal(long send, long count, long type, long peer, long window, long offset, int signal, int context,
                  int flags, long comm, long stream) {
  return note("PutSignal", 11, (long[]){send, count, type, peer, window, offset, signal, context, flags, comm, stream});
}

int ncclWaitSignal(int number, int *awaited, long comm, long stream) {
  for (; number--; awaited += 4) note("WaitSignal", 6, (long[]){awaited[0], awaited[1], awaited[2], awaited[3], comm, stream});
  return 0;
}

/* It is never suspended. */
int ncclCommMemStats(void *comm, int which, long *value) { return *value = 0; }
