// gogex_words signals, waits on and updates words, as package words has it and explains it. It has one block, of any size.

namespace gogex_await {

typedef gogex_u32 u32;
typedef gogex_u64 u64;

enum Op : u32 { Nothing, Copy, Swap, Add, CompareAndSwap };
enum Mode : u32 { Serve, Wait, Peek, SignalSet, SignalSum };

// A wait turns to the host once in so many polls. On a GPU that is about 10 microseconds.
#ifdef GOGEX_HOST
enum : u32 { patience = 2 };
#else
enum : u32 { patience = 32 };
#endif

struct Slot {
  u64 release, refused, waiting, ended, known, value, unused[2];
};

struct Mailbox {
  u64 posted, unused[7];
  u64 done, old, unused_too[6];
  u64 op, word, bytes, count, value, want, unused_also[2];
  u64 pairs[4 << 10][2];
};

// From `mode` on, this is words.Scalars.
struct Call {
  gogex_word word;
  GOGEX_GLOBAL Slot *slot;
  gogex_word failed_at;
  GOGEX_GLOBAL Mailbox *mailbox;
  gogex_word claimed;  // on the device: the number of the last command that a kernel has taken
  u64 mode, value, most, outside, number, replayed;
};

// Returns a pointer to the bytes that a command names. Only the host's differ from their address.
#ifdef GOGEX_HOST
gogex_address follow(u64 address, u64 bytes);
#else
GOGEX_FUNCTION gogex_address follow(u64 address, u64) { return (gogex_address)address; }
#endif

// Takes the command in the mailbox, unless another kernel has.
GOGEX_FUNCTION bool claim(const Call &c) {
  const u64 number = gogex_poll(&c.mailbox->posted);
  if (number == gogex_load(c.claimed)) return false;
  gogex_acquire();
  return gogex_compare_and_swap(c.claimed, number - 1, number) == number - 1;
}

GOGEX_FUNCTION u64 update(GOGEX_GLOBAL Mailbox *m) {
  gogex_word word = (gogex_word)follow(m->word, m->bytes);
  if (m->op == Swap) return gogex_swap(word, m->value);
  if (m->op == Add) return gogex_add(word, m->value);
  if (m->bytes == 8) return gogex_compare_and_swap(word, m->want, m->value);
  return gogex_compare_and_swap_half((GOGEX_GLOBAL u32 *)word, m->want, m->value);
}

// Runs the command that thread 0 has claimed. Each piece of a copy gets as many threads as it has vectors.
GOGEX_FUNCTION void execute(const Call &c) {
  GOGEX_GLOBAL Mailbox *m = c.mailbox;
  if (m->op == Copy) {
    const u32 bytes = m->bytes, count = m->count, crew = GOGEX_LESSER((bytes + 15) / 16, GOGEX_THREADS);
    const u32 crews = GOGEX_THREADS / crew;
    GOGEX_ROLLED for (u32 i = GOGEX_THREAD / crew; i < count && GOGEX_THREAD < crews * crew; i += crews)
      gogex_copy(follow(m->pairs[i][0], bytes), follow(m->pairs[i][1], bytes), bytes, GOGEX_THREAD % crew, crew);
  } else if (m->op != Nothing && GOGEX_THREAD == 0) {
    m->old = update(m);
  }
  gogex_flush();
  gogex_any(false);
  if (GOGEX_THREAD == 0) gogex_publish(&m->done, gogex_load(c.claimed));
}

GOGEX_FUNCTION bool has_failed(const Call &c) { return gogex_load(c.failed_at) <= c.number; }

GOGEX_FUNCTION bool in_range(const Call &c, u64 value) { return (value - c.value <= c.most - c.value) != c.outside; }

GOGEX_FUNCTION void tell(const Call &c, u64 value) {
  if (!c.slot || c.replayed) return;
  gogex_store(&c.slot->value, value);
  gogex_publish(&c.slot->known, 1);
}

// Is thread 0's wait. It returns true with a command claimed, and false when the wait is over.
GOGEX_FUNCTION bool spin(const Call &c, bool polls_word, u64 &waiting) {
  GOGEX_ROLLED for (u32 polls = 1;; polls++) {
    if (polls_word && in_range(c, gogex_poll(c.word))) return gogex_acquire(), false;
    if (!polls_word || polls % patience == 0) {
      if (!waiting) gogex_publish(&c.slot->waiting, waiting = gogex_load(&c.slot->waiting) + 1);
      if (gogex_poll(&c.slot->release) >= waiting || (polls_word && !c.replayed && has_failed(c)))
        return gogex_acquire(), false;
      if (claim(c)) return true;
    }
    gogex_pause();
  }
}

// Is thread 0's start. It says whether the kernel is to wait, and if so whether on its word.
GOGEX_FUNCTION bool begin(const Call &c, bool &polls_word) {
  if (c.replayed && (has_failed(c) | gogex_load(&c.slot->refused))) return gogex_store(&c.slot->known, 1), true;
  if (c.mode == Wait) return (polls_word = c.word) || !c.replayed;
  if (c.mode == Peek) return tell(c, gogex_load(c.word)), false;
  if (!c.replayed && has_failed(c)) return false;
  if (c.mode == SignalSum) return tell(c, gogex_add(c.word, c.value) + c.value), false;
  return gogex_publish(c.word, c.value), tell(c, c.value), false;
}

GOGEX_FUNCTION void run(const Call &c) {
  const bool leads = GOGEX_THREAD == 0, serves_once = c.mode == Serve;
  bool polls_word = false;
  const bool waits = leads && !serves_once && begin(c, polls_word);
  u64 waiting = 0;
  GOGEX_ROLLED while (gogex_any(serves_once ? leads && claim(c) : waits && spin(c, polls_word, waiting))) execute(c);
  if (waiting) gogex_publish(&c.slot->waiting, waiting + 1);
  if (waits) gogex_publish(&c.slot->ended, 1);
}

}  // namespace gogex_await

GOGEX_KERNEL GOGEX_BOUNDS(512) void gogex_words(const gogex_await::Call c) { gogex_await::run(c); }
