// How a block of the fused kernel starts, waits, gives up and ends, as run.go of package fused has it.
//
// Any thread may give up. Its block learns of that at the next barrier and stops there. The thread then stays until the
// host releases it, and so keeps the block from ending.

namespace gogex_fuse {

// A thread that waits turns to the host once in so many polls. On a GPU that is about 100 microseconds.
#ifdef GOGEX_HOST
enum : u32 { patience = 4 };
#else
enum : u32 { patience = 256 };
#endif

// One thread's view of its block.
struct Block {
  u32 rank, size, peer, shape;
  GOGEX_GLOBAL OrderState *order;
  GOGEX_GLOBAL ChannelState *state;
  u64 position;

  u64 run;           // the order's runs before this one, on thread 0
  bool has_channel;  // this is thread 0, and it has set state->busy
  bool given_up;
  u32 late;  // once it has given up
};

// Keeps the compiler from hoisting what is derived from these out of a loop, where it would spill.
GOGEX_FUNCTION void forget(Block &b) {
#ifdef GOGEX_PTX
  asm volatile("" : "+r"(b.size), "+r"(b.rank), "+r"(b.shape));
#else
  (void)b;
#endif
}

// A launch is a Call, or else a Turn of fused_group.h.
#define GOGEX_FOR_LAUNCH template <class Launch> GOGEX_FUNCTION
GOGEX_FUNCTION gogex_address workspace(const Call &c, u32 member) { return c.workspaces[member]; }
GOGEX_FUNCTION u32 channel(const Call &) { return GOGEX_BLOCK; }

GOGEX_FOR_LAUNCH GOGEX_GLOBAL Header *header(const Launch &c, u32 member) {
  return (GOGEX_GLOBAL Header *)workspace(c, member);
}

GOGEX_FUNCTION Signature load(GOGEX_GLOBAL Signature *from) {
  return {{gogex_load(from->words), gogex_load(from->words + 1), gogex_load(from->words + 2), gogex_load(from->words + 3)}};
}

GOGEX_FUNCTION void store(GOGEX_GLOBAL Signature *to, const Signature &s) {
  gogex_store(to->words, s.words[0]), gogex_store(to->words + 1, s.words[1]);
  gogex_store(to->words + 2, s.words[2]), gogex_store(to->words + 3, s.words[3]);
}

// Reports a cause, unless that is none or not the first. It returns false.
GOGEX_FOR_LAUNCH bool give_up(const Launch &c, Block &b, Cause cause, u32 peer, const Signature &theirs = {}) {
  if (gogex_swap_here(&b.order->broken, 1) == 0 && cause != NoCause) {
    store(&c.control->own, c.signature);
    store(&c.control->theirs, theirs);
    gogex_store(&c.control->peer, peer);
    gogex_publish(&c.control->cause, cause);
  }
  b.given_up = true, b.late = peer;
  return false;
}

// Tells the host that the thread is waiting. Many may be, so each says it again while it still is. It reads
// the runs afresh, as a launch that overlapped this one may have ended.
GOGEX_FOR_LAUNCH void announce(const Launch &c, u32 late) {
  store(&c.control->own, c.signature);
  gogex_store(&c.control->late, late);
  gogex_publish(&c.control->waiting, gogex_load(&c.control->runs) + 1);
}

GOGEX_FOR_LAUNCH bool released(const Launch &c) {
  u64 release = gogex_poll(&c.control->release);  // so that later kernels recall the stream's failure
  return release != 0 && (c.serial != 0 || release > gogex_load(&c.control->runs));
}

// Waits until a member has brought a word of this one's workspace up to a value, and acquires what that publishes.
GOGEX_FOR_LAUNCH bool await(const Launch &c, Block &b, u32 member, gogex_word word, u64 value) {
  GOGEX_ROLLED for (u32 polls = 1; gogex_poll(word) < value; polls++) {
    if (polls % patience == 0) {
      announce(c, member);
      if (released(c) && gogex_poll(word) < value) return give_up(c, b, NoCause, member);
    }
    gogex_pause();
  }
  gogex_acquire();
  return true;
}

GOGEX_FOR_LAUNCH bool agrees(const Launch &c, Block &b, u32 member, GOGEX_GLOBAL Signature *signature) {
  const Signature theirs = load(signature);
  const u64 *x = theirs.words, *y = c.signature.words;
  return ((x[0] ^ y[0]) | (x[1] ^ y[1]) | (x[2] ^ y[2]) | (x[3] ^ y[3])) == 0 || give_up(c, b, Mismatch, member, theirs);
}

// The host's words, which may stop a launch.
struct Verdict {
  u64 release, failed_at;
};

GOGEX_FOR_LAUNCH Verdict ask_host(const Launch &c) { return {gogex_load(&c.control->release), gogex_load(c.failed_at)}; }

// Reads of one word of the host's take a microsecond each, in turn. So a later block waits a little for the first to say that
// all is well, and asks only if it does not.
GOGEX_FOR_LAUNCH Verdict ask_first_block(const Launch &c, const Block &b) {
  GOGEX_ROLLED for (u32 polls = 0; polls < patience / 4; polls++) {
    if (gogex_load(&b.order->cleared) == b.run + 1) return {0, ~(u64)0};
    gogex_pause();
  }
  return ask_host(c);
}

// Is a barrier for the block's threads, which says whether all of them go on.
GOGEX_FUNCTION bool together(const Block &b) { return !gogex_any(b.given_up); }

GOGEX_FOR_LAUNCH Block begin(const Launch &c) {
  Block b = {};
  b.rank = c.rank, b.size = c.size, b.peer = c.peer, b.shape = c.shape;
  b.order = &header(c, b.rank)->orders[c.order];
  return b;
}

// Takes the channel, unless the launch is to stop.
GOGEX_FOR_LAUNCH bool enter(const Launch &c, Block &b) {
  GOGEX_GLOBAL Header *own = header(c, b.rank);
  b.state = b.shape == Send   ? &own->sends[b.peer][channel(c)]
            : b.shape == Recv ? &own->recvs[b.peer][channel(c)]
                              : &own->channels[channel(c)];
  if (GOGEX_THREAD == 0) {
    const bool first = channel(c) == 0;
    Verdict host = {};
    if (first) host = ask_host(c);
    b.run = gogex_load(&b.order->runs);
    const bool broken = gogex_load(&b.order->broken);
    b.has_channel = gogex_swap_here(&b.state->busy, 1) == 0;
    if (!first) host = ask_first_block(c, b);
    if (broken || host.release != 0) give_up(c, b, NoCause, b.rank);
    else if (host.failed_at <= c.number) give_up(c, b, Earlier, b.rank);
    else if (!b.has_channel) give_up(c, b, Overlap, b.rank);
    else if (first) gogex_store(&b.order->cleared, b.run + 1);
  }
  if (!together(b)) return false;
  b.position = b.state->position;
  return true;
}

GOGEX_FOR_LAUNCH void stay(const Launch &c, const Block &b) {
  u32 polls = 0;
  GOGEX_ROLLED do {
    if (polls++ % patience == 0) announce(c, b.late);
    gogex_pause();
  } while (!released(c));
}

// Ends a block, on thread 0 once the others have finished. The last block ends the launch.
GOGEX_FOR_LAUNCH void arrive(const Launch &c, const Block &b) {
  if (b.has_channel) gogex_publish_here(&b.state->busy, 0);
  if (c.channels > 1) {
    if (gogex_add_here(&b.order->arrived, 1) + 1 < c.channels) return;
    gogex_store(&b.order->arrived, 0);
  }
  gogex_store(&b.order->runs, b.run + 1);
  const bool well = c.serial != 0 && gogex_load(&b.order->broken) == 0;
  if (well) gogex_publish(&c.control->serial, c.serial);
  gogex_publish(&c.control->runs, b.run + 1);
  if (well) gogex_publish_here(&b.order->serial, c.serial);  // last, as it opens a gate
}

GOGEX_FOR_LAUNCH void leave(const Launch &c, const Block &b, bool entered) {
  if (b.given_up) stay(c, b);
  gogex_flush();
  together(b);
  if (GOGEX_THREAD != 0) return;
  if (entered) b.state->position = b.position;
  arrive(c, b);
}

GOGEX_FOR_LAUNCH void gate(const Launch &c, const Block &b) {
  GOGEX_ROLLED for (u32 polls = 1; gogex_poll(&b.order->serial) < c.serial; polls++) {
    if (polls % patience == 0 && gogex_poll(&c.control->release) != 0 && gogex_poll(&b.order->serial) < c.serial)
      return gogex_store(&b.order->broken, 1);
    gogex_pause();
  }
  gogex_acquire();
}

}  // namespace gogex_fuse
