/* Plants the faults of faults.h, and some of streams and scalars, in the libnccl at the path REAL.
 *
 * It is linked against that library too, so whatever it does not define is found there. Edits are kernels on
 * the call's stream, so they keep its order and become part of a graph. All ranks must be on one GPU. */
#include <cuda_runtime.h>
#include <dlfcn.h>

#include "faults.h"

#define FIND_REAL(function) \
  static const auto real_function = (decltype(&function))dlsym(dlopen(REAL, RTLD_NOW), #function)

struct UniqueId {
  char bytes[128];
};

extern "C" {
int ncclCommCount(void *comm, int *size);
int ncclCommUserRank(void *comm, int *rank);
}

static thread_local int depth;
static thread_local pending *group;
static int world;
static cudaStream_t sides[SLOTS];
static cudaEvent_t events[SLOTS];

static __global__ void edit_all(edit edit) {
  for (size_t at = blockIdx.x * blockDim.x + threadIdx.x; at < edit.count; at += gridDim.x * blockDim.x)
    edit_one(edit, at);
}

static __global__ void delay() {
  for (long long start = clock64(); clock64() - start < 500000;) {}
}

static void run(const call *call, edit edit) {
  edit_all<<<edit.count > 4096 ? 16 : 1, 256, 0, (cudaStream_t)call->stream>>>(edit);
}

/* Loading a kernel or allocating may wait for a collective that is waiting for us, so both come first. */
static void prepare() {
  cudaFuncAttributes attributes;
  cudaFuncGetAttributes(&attributes, edit_all);
  cudaFuncGetAttributes(&attributes, delay);
  if (cudaMalloc(&scratch, SCRATCH) || cudaMemset(scratch, 0, SCRATCH) || cudaDeviceSynchronize()) abort();
  for (int at = 0; at < SLOTS; at++) cudaEventCreateWithFlags(events + at, cudaEventDisableTiming);
}

static cudaStream_t side_of(const call &call) {
  cudaStream_t *side = sides + call.rank % SLOTS;
  if (!*side) cudaStreamCreateWithFlags(side, cudaStreamNonBlocking);
  return *side;
}

static void follow(const call &call, cudaStream_t first, cudaStream_t second) {
  cudaEventRecord(events[call.rank % SLOTS], first);
  cudaStreamWaitEvent(second, events[call.rank % SLOTS]);
}

static bool leaves_its_stream(const call &call, const char *fault) {
  return planted(fault) && call.collective == ALLREDUCE && !call.recorded;
}

/* The stream on which the call is really made. */
static cudaStream_t stream_of(const call &call) {
  if (leaves_its_stream(call, "finishes-late")) {
    follow(call, (cudaStream_t)call.stream, side_of(call));
    delay<<<1, 1, 0, side_of(call)>>>();
  }
  return leaves_its_stream(call, "finishes-late") || leaves_its_stream(call, "starts-early") ? side_of(call) : (cudaStream_t)call.stream;
}

static void end_group() {
  for (const call *each = group->calls; each < group->calls + group->count; each++)
    if (leaves_its_stream(*each, "starts-early")) follow(*each, side_of(*each), (cudaStream_t)each->stream);
  finish_pending(group);
}

static call begin(int collective, const void *send, void *recv, size_t count, int type, int op, int root,
                  void *comm, cudaStream_t stream) {
  static const int widths[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
  call call = {};
  cudaStreamCaptureStatus capturing = cudaStreamCaptureStatusNone;
  cudaStreamIsCapturing(stream, &capturing);
  call.collective = collective, call.op = op < OTHER_OP && op >= 0 ? op : OTHER_OP, call.root = root;
  call.type = type == 2 ? INT32 : type == 3 ? UINT32 : type == 4 ? INT64 : type == 7 ? FLOAT32 : OTHER_TYPE;
  if (type >= 10) call.type = FP8;
  call.width = widths[type], call.count = count, call.send = (char *)send, call.recv = (char *)recv;
  call.comm = comm, call.stream = stream, call.recorded = capturing != cudaStreamCaptureStatusNone;
  ncclCommUserRank(comm, &call.rank);
  ncclCommCount(comm, &call.size);
  call.split = call.size < world;
  if (!group) group = new pending();
  place_in(group, &call);
  before(&call);
  return call;
}

static int finish(const call &call, int result) {
  postpone(group, &call);
  if (!depth) end_group();
  return result;
}

#define BUFFERS const void *send, void *recv, size_t count, int type
#define PLACE void *comm, cudaStream_t stream

extern "C" {
/* A late kernel must not outlive its memory, or the fault would be a crash as well. */
int ncclCommDeregister(void *comm, void *handle) {
  FIND_REAL(ncclCommDeregister);
  if (planted("finishes-late")) cudaDeviceSynchronize();
  return real_function(comm, handle);
}

int ncclCommWindowDeregister(void *comm, void *window) {
  FIND_REAL(ncclCommWindowDeregister);
  if (planted("finishes-late")) cudaDeviceSynchronize();
  return real_function(comm, window);
}


int ncclCommInitRank(void **comm, int size, UniqueId id, int rank) {
  FIND_REAL(ncclCommInitRank);
  if (!scratch) world = size, prepare();
  return real_function(comm, size, id, rank);
}

int ncclGroupStart() {
  FIND_REAL(ncclGroupStart);
  depth++;
  return real_function();
}

int ncclGroupEnd() {
  FIND_REAL(ncclGroupEnd);
  int result = real_function();
  if (!--depth && group) end_group();
  return result;
}

int ncclAllGather(BUFFERS, PLACE) {
  FIND_REAL(ncclAllGather);
  call call = begin(ALLGATHER, send, recv, count, type, OTHER_OP, 0, comm, stream);
  return finish(call, real_function(send, recv, count, type, comm, stream));
}

int ncclAllReduce(BUFFERS, int op, PLACE) {
  FIND_REAL(ncclAllReduce);
  static const auto gather = (decltype(&ncclAllGather))dlsym(dlopen(REAL, RTLD_NOW), "ncclAllGather");
  call call = begin(ALLREDUCE, send, recv, count, type, op, 0, comm, stream);
  if (refused(&call)) return 3; /* ncclInternalError */
  if (call.gathered) return finish(call, gather(send, call.slot, count, type, comm, stream));
  if (planted("not-divided") && op == AVG) op = SUM;
  return finish(call, real_function(call.send, recv, count, call.type == INT32 ? 2 : type, op, comm, stream_of(call)));
}

int ncclReduce(BUFFERS, int op, int root, PLACE) {
  FIND_REAL(ncclReduce);
  call call = begin(REDUCE, send, recv, count, type, op, root, comm, stream);
  return finish(call, real_function(send, recv, count, type, op, root, comm, stream));
}

int ncclReduceScatter(BUFFERS, int op, PLACE) {
  FIND_REAL(ncclReduceScatter);
  call call = begin(REDUCESCATTER, send, recv, count, type, op, 0, comm, stream);
  return finish(call, real_function(call.send, recv, count, type, op, comm, stream));
}

int ncclBroadcast(BUFFERS, int root, PLACE) {
  FIND_REAL(ncclBroadcast);
  call call = begin(BROADCAST, send, recv, count, type, OTHER_OP, root, comm, stream);
  return finish(call, real_function(send, recv, count, type, root, comm, stream));
}

int ncclRedOpCreatePreMulSum(int *op, void *scalar, int type, int on_host, void *comm) {
  FIND_REAL(ncclRedOpCreatePreMulSum);
  float one = 1;
  if (planted("device-scalar") && !on_host && type == 7) return real_function(op, &one, type, 1, comm);
  return real_function(op, scalar, type, on_host, comm);
}

#ifdef HAS_CONFIGS /* An older library must not seem to have these. */

/* Each collective with a configuration leaves out an element, and so does AllReduce on a tree with LL. */
static size_t configured(size_t count, const char *config) {
  const char *algorithms = *(const char *const *)(config + 40);
  bool on_tree = algorithms && !strncmp(algorithms, "TREE_LL", 7);
  return count - (count > 1 && (planted("config") || (planted("tree-ll") && on_tree)));
}

#define LIST(...) __VA_ARGS__
#define CONFIGURED(name, parameters, arguments)                                                         \
  int nccl##name##Config(BUFFERS, LIST parameters PLACE, const char *config) {                          \
    FIND_REAL(nccl##name##Config);                                                                      \
    return real_function(send, recv, configured(count, config), type, LIST arguments comm, stream, config); \
  }

CONFIGURED(AllReduce, (int op, ), (op, ))
CONFIGURED(Reduce, (int op, int root, ), (op, root, ))
CONFIGURED(ReduceScatter, (int op, ), (op, ))
CONFIGURED(Broadcast, (int root, ), (root, ))
CONFIGURED(AllGather, (), ())
CONFIGURED(AlltoAll, (), ())
CONFIGURED(Gather, (int root, ), (root, ))
CONFIGURED(Scatter, (int root, ), (root, ))

int ncclPutSignal(const void *send, size_t count, int type, int peer, void *window, size_t offset, int signal,
                  int context, int flags, PLACE) {
  FIND_REAL(ncclPutSignal);
  count -= planted("short-put") && count > 1;
  return real_function(send, count, type, peer, window, offset, signal, context, flags, comm, stream);
}

int ncclSignal(int peer, int signal, int context, int flags, PLACE) {
  FIND_REAL(ncclSignal);
  call call = {};
  ncclCommUserRank(comm, &call.rank);
  return real_function(peer, signal, context, flags, comm, planted("early-signal") ? side_of(call) : stream);
}

int ncclWaitSignal(int number, void *awaited, PLACE) {
  FIND_REAL(ncclWaitSignal);
  return planted("no-wait") ? 0 : real_function(number, awaited, comm, stream);
}

int ncclCommInitRankScalable(void **comm, int size, int rank, int number, UniqueId *ids, void *config) {
  FIND_REAL(ncclCommInitRankScalable);
  return real_function(comm, size, planted("scalable") ? size - 1 - rank : rank, number, ids, config);
}

/* The last two ranks, which are new, change places. */
int ncclCommGrow(void *comm, int size, UniqueId *id, int rank, void **grown, void *config) {
  FIND_REAL(ncclCommGrow);
  if (planted("grow") && !comm && rank >= size - 2) rank = 2 * size - 3 - rank;
  return real_function(comm, size, id, rank, grown, config);
}

int ncclCommSuspend(void *comm, int flags) {
  FIND_REAL(ncclCommSuspend);
  return planted("not-suspended") ? 0 : real_function(comm, flags);
}

int ncclCommResume(void *comm) {
  FIND_REAL(ncclCommResume);
  return planted("not-suspended") || planted("not-resumed") ? 0 : real_function(comm);
}

int ncclCommRevoke(void *comm, int flags) {
  FIND_REAL(ncclCommRevoke);
  return planted("not-revoked") ? 0 : real_function(comm, flags);
}

int ncclCommShrink(void *comm, int *excluded, int number, void **shrunk, void *config, int flags) {
  FIND_REAL(ncclCommShrink);
  return real_function(comm, excluded, number, shrunk, config, planted("not-aborted") ? 0 : flags);
}

static bool shares;

int ncclCommInitRankConfig(void **comm, int size, UniqueId id, int rank, const char *config) {
  FIND_REAL(ncclCommInitRankConfig);
  shares = *(const int *)(config + 40) == 1;
  return real_function(comm, size, id, rank, config);
}

/* After a communicator with splitShare was made, a split takes no notice of the keys. */
int ncclCommSplit(void *comm, int color, int key, void **part, void *config) {
  FIND_REAL(ncclCommSplit);
  return real_function(comm, color, planted("shared-split") && shares ? 0 : key, part, config);
}
#endif
}
