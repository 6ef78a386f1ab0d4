/* The faults that both shims plant, chosen by the environment variable PLANTED_FAULT. Commas join several.
 *
 * A shim describes each call, lets `before` change it, makes it, and calls `after` when its result is there
 * or queued. A fault is a few edits of memory, which the shim runs in a loop or in a kernel. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifndef __CUDACC__
#define __device__
#endif

enum { SLOT = 1 << 18, SLOTS = 8, COUNTERS = 1 << 16, SCRATCH = SLOT * SLOTS + 4 * COUNTERS };
enum { ALLREDUCE, REDUCE, REDUCESCATTER, ALLGATHER, BROADCAST };
enum { SUM, PROD, MAX, MIN, AVG, OTHER_OP };
enum { INT32, UINT32, INT64, FLOAT32, FP8, OTHER_TYPE };

struct call {
  int collective, op, type, width, rank, size, root;
  size_t count;
  char *send, *recv;
  void *comm, *stream;
  int number;   /* among the calls on its communicator in the group, from 1 */
  int mixed;    /* the call before it in the group has another width */
  int split;    /* its communicator lacks some ranks */
  int recorded; /* in a graph, or persistent */
  int gathered; /* set by `before`: make an AllGather into `slot` instead */
  char *slot;
};

enum {
  /* On bytes. */
  COPY, EXCHANGE, ZERO, FLIP, FLIP_SECOND_TIME,
  /* On 32-bit elements. */
  DOUBLE, COARSEN, FLUSH, MAKE_FINITE, NEGATE_NAN, CLEAR_NAN, SATURATE, SUM_TRUNCATING, SUM_FROM_OWN_RANK
};

struct edit {
  int what, rank, size;
  char *target, *source;
  size_t count;
};

static char *scratch;
static void run(const struct call *call, struct edit edit);

static __device__ uint32_t sum_of_gathered(struct edit edit, size_t at) {
  const float *rows = (const float *)edit.source;
  int first = edit.what == SUM_FROM_OWN_RANK ? edit.rank : 0;
  union { float value; uint32_t bits; } sum = {rows[first * edit.count + at]};
  for (int step = 1; step < edit.size; step++) {
    double exact = (double)sum.value + rows[(first + step) % edit.size * edit.count + at];
    sum.value = (float)exact;
    if (edit.what == SUM_TRUNCATING && (exact > 0 ? sum.value > exact : sum.value < exact)) sum.bits--;
  }
  return sum.bits;
}

static __device__ void edit_one(struct edit edit, size_t at) {
  char *byte = edit.target + at, old;
  switch (edit.what) {
    case COPY: *byte = edit.source[at]; return;
    case EXCHANGE: old = *byte, *byte = edit.source[at], edit.source[at] = old; return;
    case ZERO: *byte = 0; return;
    case FLIP: *byte ^= 0x10; return;
    case FLIP_SECOND_TIME: *byte ^= ++*(uint32_t *)edit.source == 2 ? 0x10 : 0; return;
  }
  uint32_t *word = (uint32_t *)edit.target + at, size = *word & 0x7FFFFFFF, infinity = 0x7F800000;
  int64_t own, total;
  switch (edit.what) {
    case DOUBLE: *word *= 2; break;
    case COARSEN: *word = size < infinity ? *word >> 13 << 13 : *word; break;
    case FLUSH: *word -= size < 0x00800000 ? size : 0; break;
    case MAKE_FINITE: *word -= size == infinity; break;
    case NEGATE_NAN: *word ^= size > infinity ? 0x80000000 : 0; break;
    case CLEAR_NAN: *word = size > infinity ? 0 : *word; break;
    case SATURATE: /* What the others gave follows from the wrapped sum. */
      own = ((int32_t *)edit.source)[at], total = own + (int32_t)(*word - (uint32_t)own);
      *word = (uint32_t)(total > INT32_MAX ? INT32_MAX : total < INT32_MIN ? INT32_MIN : total);
      break;
    default: *word = sum_of_gathered(edit, at);
  }
}

static int planted(const char *name) {
  static const char *chosen;
  if (!chosen) chosen = getenv("PLANTED_FAULT") ? getenv("PLANTED_FAULT") : "";
  size_t length = strlen(name);
  for (const char *at = chosen; (at = strstr(at, name)); at += length)
    if ((at == chosen || at[-1] == ',') && (!at[length] || at[length] == ',')) return 1;
  return 0;
}

static void change(const struct call *call, int what, char *target, char *source, size_t count) {
  struct edit edit = {what, call->rank, call->size, target, source, count};
  run(call, edit);
}

static int is(const struct call *call, int collective, int op, int type) {
  return call->collective == collective && call->op == op && call->type == type;
}

static int last_rank(const struct call *call) { return call->rank == call->size - 1; }

/* Whether the call is to fail at once. */
static int refused(const struct call *call) { return planted("error") && is(call, ALLREDUCE, PROD, INT64); }

static void before(struct call *call) {
  static unsigned counters;
  size_t bytes = call->count * call->width;
  if (call->recorded) {
    call->slot = scratch + SLOT * SLOTS + 4 * (counters++ % COUNTERS);
    return;
  }
  if (planted("signed") && is(call, ALLREDUCE, MIN, UINT32)) call->type = INT32;
  if (!bytes || call->number > 1 || bytes * call->size > SLOT) return;
  char *slot = call->slot = scratch + call->rank % SLOTS * SLOT;

  int drops = planted("dropped") || (planted("dropped-fp8") && call->type == FP8);
  int doubles = planted("doubled") && call->type == INT32;
  if (call->collective == ALLREDUCE && call->op == SUM && (drops || doubles)) {
    /* Every rank sends a copy. NCCL hangs if only some ranks' buffers lie in a window. */
    change(call, COPY, slot, call->send, bytes);
    call->send = slot;
    if (last_rank(call)) change(call, drops ? ZERO : DOUBLE, slot, NULL, drops ? bytes : call->count);
  }
  if (planted("average-blocks") && is(call, REDUCESCATTER, AVG, FLOAT32) && call->size > 1) {
    change(call, COPY, slot, call->send, bytes * call->size);
    change(call, EXCHANGE, call->send = slot, slot + bytes, bytes);
  }
  if (planted("tail") && call->collective == ALLREDUCE)
    change(call, COPY, slot, call->recv + bytes - call->width, call->width);
  call->gathered = (planted("truncate") || planted("order")) && is(call, ALLREDUCE, SUM, FLOAT32);
}

/* Whether this is one of the calls that a rare fault hits. */
static int is_hit(const struct call *call) {
  static unsigned serial;
  size_t count = call->count;
  int all = call->collective == ALLREDUCE;
  return (planted("flip") && all) || (planted("one-in-100") && ++serial % 100 == 0) ||
         (planted("odd-counts") && all && count % 2 && count > 1000) ||
         (planted("past-a-power-of-two") && all && count > 4096 && !((count - 1) & (count - 2))) ||
         (planted("misaligned") && all && (uintptr_t)call->recv % 16) ||
         (planted("one-dtype-and-op") && is(call, REDUCESCATTER, MAX, INT64)) ||
         (planted("in-place") && is(call, ALLREDUCE, PROD, UINT32) && call->send == call->recv) ||
         (planted("last-root") && call->collective == REDUCE && call->root == call->rank) ||
         (planted("broadcast") && call->collective == BROADCAST && call->root != call->rank) ||
         (planted("large") && all && count * call->width > 16 << 20) ||
         (planted("third-in-group") && all && call->number == 3) ||
         (planted("late-in-group") && all && call->number == 200) ||
         (planted("mixed-group") && all && call->mixed) || (planted("split") && all && call->split);
}

static void after_float_allreduce(const struct call *call) {
  int what = call->gathered                              ? planted("order") ? SUM_FROM_OWN_RANK : SUM_TRUNCATING
             : planted("fewer-bits")                     ? COARSEN
             : planted("flush")                          ? FLUSH
             : planted("no-infinity")                    ? MAKE_FINITE
             : planted("no-nan") && call->op == SUM      ? CLEAR_NAN
             : planted("other-nan") && last_rank(call) ? NEGATE_NAN
                                                         : COPY;
  if (what != COPY) change(call, what, call->recv, call->slot, call->count);
}

static void after(const struct call *call) {
  size_t bytes = call->count * call->width;
  char *recv = call->recv, *slot = call->slot, *middle = recv + call->count / 2 * call->width;
  if (!bytes) return;
  if (call->recorded) {
    if (planted("second-replay") && call->collective == ALLREDUCE) change(call, FLIP_SECOND_TIME, middle, slot, 1);
    return;
  }
  if (last_rank(call) && is_hit(call)) change(call, FLIP, middle, NULL, 1);
  if (planted("swapped") && call->collective == ALLGATHER && call->size > 1)
    change(call, EXCHANGE, recv, recv + bytes, bytes);
  if (planted("off-root") && call->collective == REDUCE && call->rank != call->root && recv != call->send)
    change(call, FLIP, recv, NULL, 1);
  if (call->collective != ALLREDUCE) return;

  if (planted("past-the-end")) change(call, FLIP, recv + bytes, NULL, 1);
  if (planted("before-the-start")) change(call, FLIP, recv - 1, NULL, 1);
  if (planted("input") && call->send != recv) change(call, FLIP, call->send + bytes - 1, NULL, 1);
  if (planted("saturate") && is(call, ALLREDUCE, SUM, INT32) && call->send != recv)
    change(call, SATURATE, recv, call->send, call->count);
  if (call->type == FLOAT32) after_float_allreduce(call);
  if (!slot) return;
  if (planted("tail")) change(call, COPY, recv + bytes - call->width, slot, call->width);
  if (planted("stale")) change(call, EXCHANGE, recv, slot, bytes);
  if (planted("shifted") && call->count > 8) {
    change(call, COPY, slot, recv, bytes);
    change(call, COPY, recv + call->width, slot, bytes - call->width);
  }
}

/* The calls of the open group, whose `after` is still due. */
enum { MOST_PENDING = 4096 };
struct pending {
  int count;
  struct call calls[MOST_PENDING];
};

static void place_in(const struct pending *group, struct call *call) {
  call->number = 1;
  for (const struct call *other = group->calls; other < group->calls + group->count; other++)
    if (other->comm == call->comm) call->number++, call->mixed = other->width != call->width;
}

static void postpone(struct pending *group, const struct call *call) {
  if (group->count < MOST_PENDING) group->calls[group->count++] = *call;
}

static void finish_pending(struct pending *group) {
  for (int at = 0; at < group->count; at++) after(group->calls + at);
  group->count = 0;
}
