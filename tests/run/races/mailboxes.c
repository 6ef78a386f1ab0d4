// An AllReduce in which each rank posts its input to every rank's mailbox, with a number that says it is there.
// Two boxes take turns, so no exit barrier is needed. It is correct, unless a macro plants a bug:
//
//   NUMBER         The type of a call's number, which a signed difference compares
//   STEP           Each call adds so much to it
//   PLAIN_COMPARE  Numbers are compared with <, which is wrong once they wrap
//   TRAILING       The number follows the data, at a multiple of so many bytes, and is compared with ==

#include <stdint.h>
#include <string.h>
#include <time.h>

#ifndef NUMBER
#define NUMBER uint32_t
#endif
#ifndef STEP
#define STEP 1
#endif
#if defined TRAILING || defined PLAIN_COMPARE
#define MOST_TRIES 25000  // A bug may let a peer run ahead and overwrite the number, so waits end within seconds.
#else
#define MOST_TRIES INT64_MAX
#endif
#define MOST_BYTES (1 << 20)

typedef struct {
  char head[128], body[MOST_BYTES + 128];
} Box;

long bytes_for(int size) { return 2 * size * size * sizeof(Box); }

static volatile NUMBER *number_in(Box *box, long bytes) {
#ifdef TRAILING
  return (NUMBER *)(box->body + (bytes + TRAILING - 1) / TRAILING * TRAILING);
#else
  return (NUMBER *)box->head;
#endif
}

static int has_come(NUMBER seen, NUMBER due) {
#if defined TRAILING
  return seen == due;
#elif defined PLAIN_COMPARE
  return seen >= due;
#else
  return (NUMBER)(seen - due) <= (NUMBER)-1 / 2;
#endif
}

// It spins for a few microseconds and then sleeps, so that a busy machine gives it the core back soon.
static void pause_after(long tries) {
  if (tries > 5000) nanosleep(&(struct timespec){0, 1000}, 0);
}

void allreduce(Box *boxes, uint64_t call, int rank, int size, void *send, void *recv, long count, int floats) {
  const NUMBER number = call * STEP;
  Box *turn = boxes + call % 2 * size * size, *own = turn + rank * size;
  for (int peer = 0; peer < size; peer++) {
    Box *box = turn + peer * size + rank;
    memcpy(box->body, send, 4 * count);
    __atomic_store_n(number_in(box, 4 * count), number, __ATOMIC_RELEASE);
  }
  for (int peer = 0; peer < size; peer++) {
    volatile NUMBER *seen = number_in(own + peer, 4 * count);
    for (long tries = 0; tries < MOST_TRIES; tries++) {
      if (has_come(__atomic_load_n(seen, __ATOMIC_ACQUIRE), number)) break;
      pause_after(tries);
    }
    if (!peer)
      memcpy(recv, own->body, 4 * count);
    else if (floats)
      for (long i = 0; i < count; i++) ((float *)recv)[i] += ((float *)own[peer].body)[i];
    else
      for (long i = 0; i < count; i++) ((uint32_t *)recv)[i] += ((uint32_t *)own[peer].body)[i];
  }
}
