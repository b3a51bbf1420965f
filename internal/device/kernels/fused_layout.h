// The parameter of the fused kernel and the layout of its memory, as package fused has them and explains them.

// Unless it is told that one block for a multiprocessor will do, ptxas spills a few registers to fit two.
#ifdef GOGEX_PTX
#define GOGEX_ROOMY_KERNEL GOGEX_KERNEL __attribute__((launch_bounds(gogex_fuse::max_threads, 1)))
#else
#define GOGEX_ROOMY_KERNEL GOGEX_KERNEL GOGEX_BOUNDS(gogex_fuse::max_threads)
#endif

namespace gogex_fuse {

typedef gogex_u32 u32;
typedef gogex_u64 u64;

enum : u32 {
  max_members = gogex_max_sources,
  max_channels = 32,
  max_threads = 512,
  pair_channels = 4,
  piece_bytes = 64 << 10,
  header_bytes = 128 << 10,
  box_bytes = 128 << 10,
  fifos_at = header_bytes + max_channels * 2 * box_bytes,
  fifo_bytes = 640 << 10,
  fifo_stride = 768 << 10,
  record_align = 64,
  max_halves = 1024,
  inline_halves = 40,
  table_at = fifo_bytes + piece_bytes,
  notice_bytes = 512,
  part_room = box_bytes - notice_bytes - 16 * max_members,
};

enum Shape : u32 {
  Gate, Barrier, OneShot, TwoShot, ReduceScatter, AllGather, AllToAll, Broadcast, Spread, Send, Recv,
  AllToAllV, Scatter, AllGatherV,
};
enum Cause : u32 { NoCause, Mismatch, Earlier, Overlap, Counts };

struct Signature {
  u64 words[4];
};

struct OrderState {
  u64 broken, serial, runs, arrived, met, cleared, unused[2];
};

struct ChannelState {
  u64 busy, position, unused[6];
  u64 other, unused_too[7];
};

struct Flag {
  u64 epoch, unused[7];
  Signature signatures[2];
};

struct Header {
  OrderState orders[64];
  ChannelState channels[max_channels];
  ChannelState sends[max_members][pair_channels], recvs[max_members][pair_channels];
  Flag flags[max_channels][max_members];
};

struct Notice {
  u64 rounds, unused;
  struct {
    u64 sends, expects, at;
  } parts[max_members];
};

struct Control {
  u64 release, unused[7];
  u64 runs, serial, waiting, late, cause, peer, unused_too[2];
  Signature own, theirs;
};

// An address is 0 if its span is empty. From `signature` on, this is fused.Scalars.
struct Call {
  gogex_address workspaces[max_members], dst, src;
  GOGEX_GLOBAL Control *control;
  gogex_word failed_at;
  Signature signature;
  u64 shape, channels, rank, size, peer, type, op, partial, block, from, to, order, serial, number;
};

struct PartsCall {
  Call call;
  u64 dst_at[max_members + 1], src_at[max_members + 1];
};

// These are as package kernels has them.
struct Half {
  gogex_address data;
  u64 bytes, channels;
  Signature signature;
};
static_assert(table_at + max_halves * sizeof(Half) <= fifo_stride, "a table lies between two FIFOs");

struct Lane {
  GOGEX_GLOBAL Control *control;
  u64 serial, gate;
  u32 order, blocks, first, halves;
};

enum GroupMode : u32 { Inline, FromTables, ToTables };

struct GroupCall {
  gogex_address workspaces[max_members];
  gogex_word failed_at;
  u64 rank, size, number, mode;
  Lane lanes[2 * max_members];
  Half halves[inline_halves];
};

struct Errand {
  gogex_address dst, src;
  u64 bytes;
};

}  // namespace gogex_fuse
