/* Says which triggers of real MPI bugs a run has met, and which calls MPI does not allow. Preload it. */
#include <mpi.h>
#include <stdio.h>

#define SAY(condition, words)                     \
  do {                                            \
    static int said;                              \
    if ((condition) && !said++) puts("<" words ">"); \
    fflush(stdout);                               \
  } while (0)

#define BLOCKS const void *send, int sent, MPI_Datatype sent_type, void *recv, int count, MPI_Datatype type

static int is_inter(MPI_Comm comm) {
  int inter;
  PMPI_Comm_test_inter(comm, &inter);
  return inter;
}

static MPI_Count bytes(int count, MPI_Datatype type) {
  MPI_Count size;
  PMPI_Type_size_x(type, &size);
  return count * size;
}

int MPI_Gather(BLOCKS, int root, MPI_Comm comm) {
  SAY(type == MPI_DATATYPE_NULL, "no datatype off the root");
  SAY(send == MPI_IN_PLACE && sent < 0, "a count below 0 beside MPI_IN_PLACE");
  return PMPI_Gather(send, sent, sent_type, recv, count, type, root, comm);
}

int MPI_Alltoall_c(const void *send, MPI_Count sent, MPI_Datatype sent_type, void *recv, MPI_Count count,
                   MPI_Datatype type, MPI_Comm comm) {
  SAY(is_inter(comm) && sent && !count, "one way between two groups");
  return PMPI_Alltoall_c(send, sent, sent_type, recv, count, type, comm);
}

int MPI_Gatherv(const void *send, int sent, MPI_Datatype sent_type, void *recv, const int *counts,
                const int *places, MPI_Datatype type, int root, MPI_Comm comm) {
  int size;
  PMPI_Comm_size(comm, &size);
  SAY(counts && counts[0] && places[0] < 0, "a displacement below 0");
  SAY(size == 1 && !is_inter(comm) && counts && counts[0] && places[0] > 0, "a displacement on one rank");
  return PMPI_Gatherv(send, sent, sent_type, recv, counts, places, type, root, comm);
}

int MPI_Neighbor_alltoallv(const void *send, const int *sent, const int *from, MPI_Datatype sent_type,
                           void *recv, const int *counts, const int *places, MPI_Datatype type, MPI_Comm comm) {
  SAY(!sent && !from, "no arrays on a rank with no targets");
  SAY(!counts && !places, "no arrays on a rank with no sources");
  return PMPI_Neighbor_alltoallv(send, sent, from, sent_type, recv, counts, places, type, comm);
}

int MPI_Neighbor_allgather(BLOCKS, MPI_Comm comm) {
  SAY(bytes(sent, sent_type) != bytes(count, type), "not allowed: signatures that differ");
  return PMPI_Neighbor_allgather(send, sent, sent_type, recv, count, type, comm);
}

static MPI_Op in_flight = MPI_OP_NULL;

int MPI_Ireduce(const void *send, void *recv, int count, MPI_Datatype type, MPI_Op op, int root, MPI_Comm comm,
                MPI_Request *request) {
  SAY(count == 1 && bytes(1, type) > 32768, "one very long item");
  in_flight = op;
  return PMPI_Ireduce(send, recv, count, type, op, root, comm, request);
}

int MPI_Waitall(int count, MPI_Request requests[], MPI_Status *statuses) {
  in_flight = MPI_OP_NULL;
  return PMPI_Waitall(count, requests, statuses);
}

int MPI_Op_free(MPI_Op *op) {
  SAY(*op == in_flight, "an op that is freed early");
  return PMPI_Op_free(op);
}
