/* The MPI twin of gexbench, for the operations that bench/peers compares.
 *
 *     bench IDLE_NS BIND [OPERATION BYTES ITERATIONS WARMUPS]...
 *
 * It follows gexbench step for step: a pass of warm-ups and a timed pass, each on fresh data and checked, between the
 * first rank and the last. For each operation rank 0 prints "result" and the slowest rank's nanoseconds per iteration;
 * for idle, the percentage of a CPU that the busiest waiting rank used. */
#define _GNU_SOURCE
#include <mpi.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { PAGE = 4096 };

static int rank, ranks, target, bytes, seed;
static long idle_ns;
static unsigned char *src, *dst;
static MPI_Aint dst_offset;
static MPI_Win window;
static uint64_t fetched;

static void require(int ok, const char *problem) {
  if (ok) return;
  fprintf(stderr, "rank %d: %s\n", rank, problem);
  MPI_Abort(MPI_COMM_WORLD, 1);
  exit(1);
}

static double nanoseconds(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec * 1e9 + now.tv_nsec;
}

static int pattern(int i) { return 1 + (i + seed) % 251; }

static void fill_bytes(void) {
  for (int i = 0; i < bytes; i++) src[i] = pattern(i);
}

static void fill_floats(void) {
  for (int i = 0; i < bytes / 4; i++) ((float *)src)[i] = pattern(i) + rank;
}

static void fill_doubles(void) {
  for (int i = 0; i < bytes / 8; i++) ((double *)src)[i] = pattern(i);
}

/* A byte that says whose it is, and where. */
static unsigned char mark(int owner, int i) { return pattern(i + 37 * owner + i / 251); }

static void fill_marks(void) {
  for (int i = 0; i < bytes; i++) src[i] = mark(rank, i);
}

static int holds(int at, int length, int owner, int first) {
  for (int i = 0; i < length; i++)
    if (dst[at + i] != mark(owner, first + i)) return 0;
  return 1;
}

static int heard_last_root(long n) {
  long last = (n - 1) % ranks == rank ? n - 2 : n - 1;
  return last < 0 || holds(0, bytes, last % ranks, 0);
}

static int has_blocks(int first) {
  for (int owner = 0, block = bytes / ranks; owner < ranks; owner++)
    if (!holds(owner * block, block, owner, first)) return 0;
  return 1;
}

static int gathered(long n) {
  (void)n;
  return has_blocks(0);
}

static int transposed(long n) {
  (void)n;
  return has_blocks(rank * (bytes / ranks));
}

static int bytes_arrived(long n) {
  (void)n;
  for (int i = 0; rank == target && i < bytes; i++)
    if (dst[i] != pattern(i)) return 0;
  return 1;
}

static int counted(long n) {
  return (rank != 0 || fetched == (uint64_t)n - 1) && (rank != target || *(uint64_t *)dst == (uint64_t)n);
}

static int accumulated(long n) {
  for (int i = 0; rank == target && i < bytes / 8; i++)
    if (((double *)dst)[i] != (double)n * pattern(i)) return 0;
  return 1;
}

static int has_sums(int first, int count) {
  for (int i = 0; i < count; i++)
    if (((float *)dst)[i] != ranks * pattern(first + i) + ranks * (ranks - 1) / 2) return 0;
  return 1;
}

static int summed(long n) {
  (void)n;
  return has_sums(0, bytes / 4);
}

static int block_summed(long n) {
  (void)n;
  return has_sums(rank * (bytes / 4 / ranks), bytes / 4 / ranks);
}

static void round_trip(long n) {
  for (long i = 0; rank == 0 && i < n; i++) {
    MPI_Send(src, bytes, MPI_BYTE, target, 0, MPI_COMM_WORLD);
    MPI_Recv(dst, bytes, MPI_BYTE, target, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
  for (long i = 0; rank == target && i < n; i++) {
    MPI_Recv(dst, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Send(dst, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
  }
}

static void put(long n) {
  for (long i = 0; rank == 0 && i < n; i++) {
    MPI_Put(src, bytes, MPI_BYTE, target, dst_offset, bytes, MPI_BYTE, window);
    MPI_Win_flush(target, window);
  }
}

static void put_flood(long n) {
  if (rank != 0) return;
  for (long i = 0; i < n; i++) MPI_Put(src, bytes, MPI_BYTE, target, dst_offset, bytes, MPI_BYTE, window);
  MPI_Win_flush(target, window);
}

static void fetch_add(long n) {
  const uint64_t one = 1;
  for (long i = 0; rank == 0 && i < n; i++) {
    MPI_Fetch_and_op(&one, &fetched, MPI_UINT64_T, target, dst_offset, MPI_SUM, window);
    MPI_Win_flush(target, window);
  }
}

static void accumulate(long n) {
  for (long i = 0; rank == 0 && i < n; i++) {
    MPI_Accumulate(src, bytes / 8, MPI_DOUBLE, target, dst_offset, bytes / 8, MPI_DOUBLE, MPI_SUM, window);
    MPI_Win_flush(target, window);
  }
}

static void barrier(long n) {
  for (long i = 0; i < n; i++) MPI_Barrier(MPI_COMM_WORLD);
}

static void allreduce(long n) {
  for (long i = 0; i < n; i++) MPI_Allreduce(src, dst, bytes / 4, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static void broadcast_rotate(long n) {
  for (long i = 0; i < n; i++) MPI_Bcast(i % ranks == rank ? src : dst, bytes, MPI_BYTE, i % ranks, MPI_COMM_WORLD);
}

static void allgather(long n) {
  int block = bytes / ranks;
  for (long i = 0; i < n; i++) MPI_Allgather(src, block, MPI_BYTE, dst, block, MPI_BYTE, MPI_COMM_WORLD);
}

static void alltoall(long n) {
  int block = bytes / ranks;
  for (long i = 0; i < n; i++) MPI_Alltoall(src, block, MPI_BYTE, dst, block, MPI_BYTE, MPI_COMM_WORLD);
}

static void reduce_scatter(long n) {
  int block = bytes / 4 / ranks;
  for (long i = 0; i < n; i++) MPI_Reduce_scatter_block(src, dst, block, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static void idle(long n) {
  if (rank == 0) nanosleep(&(struct timespec){idle_ns / 1000000000, idle_ns % 1000000000}, NULL);
  barrier(n);
}

static const struct operation {
  const char *name;
  void (*loop)(long n);
  void (*fill)(void);
  int (*check)(long n);
  int one_sided;
} operations[] = {
    {"am", round_trip, fill_bytes, bytes_arrived, 0},
    {"msg", round_trip, fill_bytes, bytes_arrived, 0},
    {"put", put, fill_bytes, bytes_arrived, 1},
    {"put-flood", put_flood, fill_bytes, bytes_arrived, 1},
    {"fetch-add", fetch_add, NULL, counted, 1},
    {"accumulate", accumulate, fill_doubles, accumulated, 1},
    {"barrier", barrier, NULL, NULL, 0},
    {"allreduce", allreduce, fill_floats, summed, 0},
    {"broadcast-rotate", broadcast_rotate, fill_marks, heard_last_root, 0},
    {"allgather", allgather, fill_marks, gathered, 0},
    {"alltoall", alltoall, fill_marks, transposed, 0},
    {"reducescatter", reduce_scatter, fill_floats, block_summed, 0},
    {"idle", idle, NULL, NULL, 0},
};

static void synchronise(const struct operation *op) {
  if (op->one_sided) MPI_Win_sync(window);
  MPI_Barrier(MPI_COMM_WORLD);
  if (op->one_sided) MPI_Win_sync(window);
}

static double pass(const struct operation *op, long n) {
  seed++;
  if (op->fill) op->fill();
  memset(dst, 0, bytes);
  synchronise(op);
  synchronise(op);
  double cpu = nanoseconds(CLOCK_PROCESS_CPUTIME_ID), wall = nanoseconds(CLOCK_MONOTONIC);
  op->loop(n);
  double spent[2];
  spent[0] = nanoseconds(CLOCK_MONOTONIC) - wall;
  spent[1] = rank == 0 ? 0 : nanoseconds(CLOCK_PROCESS_CPUTIME_ID) - cpu;
  synchronise(op);
  require(!op->check || op->check(n), "wrong data");
  MPI_Allreduce(MPI_IN_PLACE, spent, 2, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return op->loop == idle ? 100 * spent[1] / spent[0] : spent[0] / n;
}

/* Takes the rank-th CPU of those inherited. mpirun's own binding may choose others than the other programs run on. */
static void bind_to_cpu(void) {
  cpu_set_t allowed, mine;
  require(sched_getaffinity(0, sizeof allowed, &allowed) == 0, "cannot read the CPU affinity");
  CPU_ZERO(&mine);
  for (int cpu = 0, seen = 0; cpu < CPU_SETSIZE; cpu++)
    if (CPU_ISSET(cpu, &allowed) && seen++ == rank) CPU_SET(cpu, &mine);
  require(sched_setaffinity(0, sizeof mine, &mine) == 0, "no CPU is left to bind to");
}

static void measure(char **words) {
  const struct operation *op = NULL;
  for (size_t i = 0; i < sizeof operations / sizeof *operations; i++)
    if (strcmp(operations[i].name, words[0]) == 0) op = &operations[i];
  require(op != NULL, "unknown operation");
  long iterations = atol(words[2]), warmups = atol(words[3]);
  bytes = atoi(words[1]);

  /* Both buffers start on a page. A window need not, so it has a page to spare, and the target says where dst is. */
  MPI_Aint half = bytes > 0 ? (bytes + PAGE - 1) / PAGE * PAGE : PAGE;
  unsigned char *base;
  if (op->one_sided) {
    MPI_Win_allocate(2 * half + PAGE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
  } else {
    base = aligned_alloc(PAGE, 2 * half);
    require(base != NULL, "out of memory");
  }
  src = base + (-(uintptr_t)base & (PAGE - 1));
  dst = src + half;
  dst_offset = dst - base;
  if (op->one_sided) MPI_Bcast(&dst_offset, 1, MPI_AINT, target, MPI_COMM_WORLD);

  if (warmups > 0) pass(op, warmups);
  double result = pass(op, iterations);
  if (rank == 0) printf("result %.4f\n", result);

  if (op->one_sided) {
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
  } else {
    free(base);
  }
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  require(argc % 4 == 3 && ranks > 1, "usage: mpirun -n 2 bench IDLE_NS BIND [OPERATION BYTES ITERATIONS WARMUPS]...");
  idle_ns = atol(argv[1]);
  target = ranks - 1;
  if (strcmp(argv[2], "true") == 0) bind_to_cpu();
  for (int i = 3; i < argc; i += 4) measure(argv + i);
  MPI_Finalize();
  return 0;
}
