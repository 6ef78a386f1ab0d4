/* Plants the faults of faults.h in any MPI, through its profiling interface. Preload it. */
#include <mpi.h>

#include "faults.h"

/* mpi4py calls the large-count variants where the library has them. */
#if MPI_VERSION >= 4
#define NAMED(name) name##_c
typedef MPI_Count count_t;
#else
#define NAMED(name) name
typedef int count_t;
#endif

static char memory[SCRATCH] __attribute__((aligned(8)));
static struct pending group, persistent;
static MPI_Request requests[MOST_PENDING];

static void run(const struct call *call, struct edit edit) {
  for (size_t at = 0; at < edit.count; at++) edit_one(edit, at);
}

static struct call begin(int collective, const void *send, void *recv, count_t count, MPI_Datatype type,
                         MPI_Op op, int root, MPI_Comm comm, int recorded) {
  struct call call = {.collective = collective, .root = root, .count = count, .recv = recv};
  int world, inter;
  call.op = op == MPI_SUM ? SUM : op == MPI_PROD ? PROD : op == MPI_MAX ? MAX : op == MPI_MIN ? MIN : OTHER_OP;
  call.type = type == MPI_INT32_T    ? INT32
              : type == MPI_UINT32_T ? UINT32
              : type == MPI_INT64_T  ? INT64
              : type == MPI_FLOAT    ? FLOAT32
                                     : OTHER_TYPE;
  call.send = send == MPI_IN_PLACE ? recv : (char *)send;
  call.comm = (void *)(intptr_t)comm;
  call.recorded = recorded;
  PMPI_Type_size(type, &call.width);
  PMPI_Comm_rank(comm, &call.rank);
  PMPI_Comm_size(comm, &call.size);
  PMPI_Comm_size(MPI_COMM_WORLD, &world);
  call.split = call.size < world;
  PMPI_Comm_test_inter(comm, &inter);
  if (inter) call.collective = -1; /* The faults take a rank's own input to be part of its result. */
  scratch = memory;
  place_in(&group, &call);
  before(&call);
  return call;
}

static int finish(const struct call *call, int result) {
  after(call);
  return result;
}

#define SEND(call) (call.send == call.recv ? MPI_IN_PLACE : call.send)
#define TYPE(call) (call.type == INT32 ? MPI_INT32_T : type)
#define REDUCTION const void *send, void *recv, count_t count, MPI_Datatype type, MPI_Op op

int NAMED(MPI_Allreduce)(REDUCTION, MPI_Comm comm) {
  struct call call = begin(ALLREDUCE, send, recv, count, type, op, 0, comm, 0);
  if (refused(&call)) return MPI_ERR_OTHER;
  if (call.gathered) return finish(&call, PMPI_Allgather(call.send, count, type, call.slot, count, type, comm));
  return finish(&call, NAMED(PMPI_Allreduce)(SEND(call), recv, count, TYPE(call), op, comm));
}

int NAMED(MPI_Iallreduce)(REDUCTION, MPI_Comm comm, MPI_Request *request) {
  struct call call = begin(ALLREDUCE, send, recv, count, type, op, 0, comm, 0);
  postpone(&group, &call);
  if (call.gathered) return PMPI_Iallgather(call.send, count, type, call.slot, count, type, comm, request);
  return NAMED(PMPI_Iallreduce)(SEND(call), recv, count, TYPE(call), op, comm, request);
}

int NAMED(MPI_Reduce)(REDUCTION, int root, MPI_Comm comm) {
  struct call call = begin(REDUCE, send, recv, count, type, op, root, comm, 0);
  if (!recv) call.count = 0; /* mpi4py passes none off the root. */
  return finish(&call, NAMED(PMPI_Reduce)(send, recv, count, type, op, root, comm));
}

int NAMED(MPI_Reduce_scatter_block)(REDUCTION, MPI_Comm comm) {
  struct call call = begin(REDUCESCATTER, send, recv, count, type, op, 0, comm, 0);
  return finish(&call, NAMED(PMPI_Reduce_scatter_block)(send, recv, count, type, op, comm));
}

int NAMED(MPI_Allgather)(const void *send, count_t sent, MPI_Datatype sent_type, void *recv, count_t count,
                         MPI_Datatype type, MPI_Comm comm) {
  struct call call = begin(ALLGATHER, send, recv, count, type, MPI_OP_NULL, 0, comm, 0);
  return finish(&call, NAMED(PMPI_Allgather)(send, sent, sent_type, recv, count, type, comm));
}

int NAMED(MPI_Bcast)(void *buffer, count_t count, MPI_Datatype type, int root, MPI_Comm comm) {
  struct call call = begin(BROADCAST, buffer, buffer, count, type, MPI_OP_NULL, root, comm, 0);
  return finish(&call, NAMED(PMPI_Bcast)(buffer, count, type, root, comm));
}

#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
int NAMED(MPI_Allreduce_init)(REDUCTION, MPI_Comm comm, MPI_Info info, MPI_Request *request) {
  struct call call = begin(ALLREDUCE, send, recv, count, type, op, 0, comm, 1);
  int result = NAMED(PMPI_Allreduce_init)(send, recv, count, type, op, comm, info, request);
  requests[persistent.count % MOST_PENDING] = *request;
  postpone(&persistent, &call);
  return result;
}
#endif

int MPI_Request_free(MPI_Request *request) {
  for (int at = 0; at < persistent.count; at++)
    if (requests[at] == *request) {
      requests[at] = requests[--persistent.count];
      persistent.calls[at] = persistent.calls[persistent.count];
    }
  return PMPI_Request_free(request);
}

int MPI_Waitall(int count, MPI_Request waited[], MPI_Status *statuses) {
  int result = PMPI_Waitall(count, waited, statuses);
  finish_pending(&group);
  for (int at = 0; at < persistent.count; at++)
    for (int each = 0; each < count; each++)
      if (requests[at] == waited[each]) after(persistent.calls + at);
  return result;
}
