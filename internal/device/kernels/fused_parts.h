// gogex_fused_parts does a collective whose parts differ in length, as parts.go of package fused has it. Its grid is that
// of gogex_fused, with which it shares the channels.

namespace gogex_fuse {

// A slice is the bytes of a part that one channel moves in one round.
GOGEX_FUNCTION Part slice(const Call &c, u64 start, u64 end, u32 rounds, u32 round) {
  const Part s = share(end - start, c.channels * rounds, GOGEX_BLOCK * rounds + round);
  return {start + s.at, s.bytes};
}

GOGEX_FUNCTION GOGEX_GLOBAL Notice *notice(const Call &c, u32 member, u64 epoch) {
  return (GOGEX_GLOBAL Notice *)(c.workspaces[member] + box(epoch));
}

// Reports whether the thread helps with one of several copies, and sets its crew. Crews do short copies side by side. A
// long one would keep the others waiting, so it gets the whole block.
GOGEX_FUNCTION bool helps(Crew &crew, u32 copy, u32 bytes) {
  if (bytes <= 4096) return bytes > 0 && copy % crew.crews == crew.index;
  crew.thread = GOGEX_THREAD, crew.threads = GOGEX_THREADS;
  return true;
}

GOGEX_FUNCTION void stage_parts(const PartsCall &p, const Block &b, u32 rounds, u32 round, bool with_data) {
  const u32 parts = b.shape == AllGatherV ? 1 : b.size;
  const Crew crew = crew_among(parts);
  GOGEX_GLOBAL Notice *n = notice(p.call, b.rank, b.position + 1);
  if (GOGEX_THREAD == 0) n->rounds = rounds;
  GOGEX_ROLLED for (u32 member = 0, end = notice_bytes; member < parts; member++) {
    const Part s = slice(p.call, p.src_at[member], p.src_at[member + 1], rounds, round);
    if (GOGEX_THREAD == 0) {
      n->parts[member].sends = p.src_at[member + 1] - p.src_at[member];
      n->parts[member].expects = p.dst_at[member + 1] - p.dst_at[member];
      n->parts[member].at = end;
    }
    Crew own = crew;
    if (with_data && helps(own, member, s.bytes))
      gogex_copy((gogex_address)n + end, p.call.src + s.at, s.bytes, own.thread, own.threads);
    end += (s.bytes + 15) & ~15u;
  }
}

// Reads the first notices, each on a thread of its own, and returns the most rounds that any member needs.
GOGEX_FUNCTION u32 settle(const Call &c, Block &b) {
  u32 needed = 0, rounds = 1;
  GOGEX_ROLLED for (u32 pair = GOGEX_THREAD; pair < (b.shape == AllToAllV ? b.size * b.size : b.size); pair += GOGEX_THREADS) {
    const u32 from = pair % b.size, to = pair / b.size, theirs = notice(c, from, b.position)->rounds;
    needed = GOGEX_GREATER(needed, theirs);
    if (b.shape != AllToAllV) continue;
    const u64 sent = notice(c, from, b.position)->parts[to].sends, expected = notice(c, to, b.position)->parts[from].expects;
    if (sent != expected) give_up(c, b, Counts, from, {{from, sent, to, expected}});
  }
  GOGEX_ROLLED while (gogex_any(needed > rounds)) rounds++;
  return rounds;
}

GOGEX_FUNCTION void take_parts(const PartsCall &p, const Block &b, u32 rounds, u32 round) {
  const Crew crew = crew_among(b.size);
  GOGEX_ROLLED for (u32 i = 0; i < b.size; i++) {
    const u32 member = (b.rank + i) % b.size;  // so that each starts with a different link
    const Part s = slice(p.call, p.dst_at[member], p.dst_at[member + 1], rounds, round);
    Crew own = crew;
    if (!helps(own, i, s.bytes)) continue;
    GOGEX_GLOBAL Notice *n = notice(p.call, member, b.position);
    gogex_address from = (gogex_address)n + n->parts[b.shape == AllGatherV ? 0 : b.rank].at;
    gogex_copy(p.call.dst + s.at, from, s.bytes, own.thread, own.threads);
  }
}

GOGEX_FUNCTION void parts(const PartsCall &p, Block &b) {
  const u64 room = p.call.channels * part_room;
  u32 rounds = GOGEX_GREATER((p.call.block + room - 1) / room, 1);
  bool first = true;
  GOGEX_ROLLED for (u32 round = 0; round < rounds; first = false) {
    forget(b);
    stage_parts(p, b, rounds, round, !first || rounds == 1);
    if (!barrier(p.call, b, first)) return;
    if (first) {
      rounds = settle(p.call, b);
      if (!together(b)) return;
      if (rounds > 1) continue;
    }
    take_parts(p, b, rounds, round++);
  }
}

}  // namespace gogex_fuse

GOGEX_ROOMY_KERNEL void gogex_fused_parts(const gogex_fuse::PartsCall p) {
  using namespace gogex_fuse;
  Block b = begin(p.call);
  const bool entered = enter(p.call, b);
  if (entered) parts(p, b);
  leave(p.call, b, entered);
}
