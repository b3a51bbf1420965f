// gogex_fused does a whole collective, Send or Recv, as collective.go and fifo.go of package fused have it. Its grid has
// a block for each channel, of any size up to max_threads.
//
// A flag is published after a barrier of the block, so it follows both what the block has written and what it has read.
// Data is read after a barrier that follows the flag's acquisition.

namespace gogex_fuse {

struct Part {
  u64 at, bytes;
};

// Returns part i of n bytes that are cut into so many parts, at multiples of 16.
GOGEX_FUNCTION Part share(u64 n, u32 parts, u32 i) {
  const u64 each = ((n + parts - 1) / parts + 15) & ~(u64)15, at = GOGEX_LESSER(i * each, n);
  return {at, GOGEX_LESSER(each, n - at)};
}

// Returns where in a workspace the channel's box for an epoch is.
GOGEX_FUNCTION u32 box(u64 epoch) { return header_bytes + (2 * GOGEX_BLOCK + (u32)epoch % 2) * box_bytes; }

// Offers the box that has been filled. Thread m signals member m, and then waits for it.
GOGEX_FUNCTION bool barrier(const Call &c, Block &b, bool first) {
  gogex_flush();
  if (!together(b)) return false;
  const u64 epoch = ++b.position;
  GOGEX_ROLLED for (u32 member = GOGEX_THREAD; member < b.size; member += GOGEX_THREADS) {
    if (member == b.rank) continue;
    GOGEX_GLOBAL Flag *f = &header(c, member)->flags[GOGEX_BLOCK][b.rank];
    if (first) store(&f->signatures[epoch % 2], c.signature);
    gogex_publish(&f->epoch, epoch);
  }
  GOGEX_ROLLED for (u32 member = GOGEX_THREAD; member < b.size; member += GOGEX_THREADS) {
    GOGEX_GLOBAL Flag *f = &header(c, b.rank)->flags[GOGEX_BLOCK][member];
    if (member == b.rank) continue;
    if (!await(c, b, member, &f->epoch, epoch) || (first && !agrees(c, b, member, &f->signatures[epoch % 2]))) break;
  }
  return together(b);
}

// A block divides into crews, so that its copies for several members are under way at once.
struct Crew {
  u32 index, crews, thread, threads;
};

GOGEX_FUNCTION Crew crew_among(u32 copies) {
  const u32 warp = 32, each = GOGEX_GREATER(GOGEX_THREADS / copies, 1), threads = each > warp ? each & ~(warp - 1) : each;
  return {GOGEX_THREAD / threads, GOGEX_THREADS / threads, GOGEX_THREAD % threads, threads};
}

// A round is n bytes of each block of data, which fit a box. The slot is the part of a box that is for one member.
struct Round {
  u64 at;
  u32 n, slot;
};

GOGEX_FUNCTION bool scatters(const Block &b) { return b.shape == ReduceScatter || b.shape == AllToAll; }
GOGEX_FUNCTION bool has_root(const Block &b) { return b.shape == Broadcast || b.shape == Spread; }
GOGEX_FUNCTION bool has_two_shots(const Block &b) { return b.shape == TwoShot || b.shape == Spread; }

// Returns how much of a round a Src with a block for each member has for one.
GOGEX_FUNCTION u32 there(const Call &c, Round r, u32 member) {
  const u64 start = member * c.block + r.at;
  return c.to > start ? GOGEX_LESSER(c.to - start, r.n) : 0;
}

// Fills the next box from Src, up to whole vectors, which is what a fold reads.
GOGEX_FUNCTION void stage(const Call &c, const Block &b, Round r) {
  if (has_root(b) && b.rank != b.peer) return;
  const u32 copies = scatters(b) ? b.size : 1;
  const Crew crew = crew_among(copies);
  GOGEX_ROLLED for (u32 member = crew.index; member < copies; member += crew.crews) {
    const u32 bytes = scatters(b) ? there(c, r, member) : r.n;
    gogex_address to = c.workspaces[b.rank] + box(b.position + 1) + member * r.slot;
    if (bytes > 0) gogex_copy(to, c.src + member * c.block + r.at, bytes, crew.thread, crew.threads);
    GOGEX_ROLLED for (u32 at = bytes + crew.thread; at < ((bytes + 15) & ~15u); at += crew.threads) to[at] = 0;
  }
}

// Reduces this member's part of the offered boxes, or for a broadcast copies the root's.
GOGEX_FUNCTION void combine(const Call &c, const Block &b, Round r) {
  gogex_address to = c.workspaces[b.rank] + box(b.position + 1);
  Part part = {0, r.n};
  if (has_two_shots(b)) {
    part = share(r.n, b.size, b.rank);
  } else {
    if (b.shape == AllGather || b.shape == AllToAll || !c.dst) return;
    if (b.shape == ReduceScatter) part = {b.rank * r.slot, there(c, r, b.rank)};
    to = c.dst + (r.at << c.partial);
  }
  const u32 offset = box(b.position) + part.at;
  if (has_root(b)) gogex_copy(to, c.workspaces[b.peer] + offset, part.bytes, GOGEX_THREAD, GOGEX_THREADS);
  else fold(c, to, offset, part.bytes);
}

// Copies to Dst from each member's offered box, in the shapes that end so.
GOGEX_FUNCTION void gather(const Call &c, const Block &b, Round r) {
  if (!c.dst || !(has_two_shots(b) || b.shape == AllGather || b.shape == AllToAll)) return;
  const Crew crew = crew_among(b.size);
  GOGEX_ROLLED for (u32 member = crew.index; member < b.size; member += crew.crews) {
    gogex_address from = c.workspaces[member] + box(b.position);
    Part to = {member * c.block + r.at, r.n};
    if (b.shape == AllToAll) {
      from += b.rank * r.slot;
    } else {
      if (has_two_shots(b)) to = share(r.n, b.size, member), to.at += r.at;
      const u64 start = GOGEX_GREATER(to.at, c.from), end = GOGEX_LESSER(to.at + to.bytes, c.to);
      if (start >= end) continue;
      from += start - to.at;
      to = {start - c.from, end - start};
    }
    gogex_copy(c.dst + to.at, from, to.bytes, crew.thread, crew.threads);
  }
}

// Every shape goes through the same steps, so that the code of each step is there once.
GOGEX_FUNCTION void collective(const Call &c, Block &b, Part part) {
  if (b.shape == Barrier) return (void)barrier(c, b, true);
  const u32 slot = box_bytes / b.size & ~15u, step = has_two_shots(b) ? slot * b.size : scatters(b) ? slot : box_bytes;
  GOGEX_ROLLED for (u64 done = 0; done < part.bytes; done += step) {
    const Round r = {part.at + done, (u32)GOGEX_LESSER(part.bytes - done, step), slot};
    forget(b);
    stage(c, b, r);
    if (!barrier(c, b, done == 0)) return;
    combine(c, b, r);
    if (has_two_shots(b) && !barrier(c, b, false)) return;
    gather(c, b, r);
  }
}

// Is one end of a FIFO, whose waits are thread 0's. There is at least one record, so an empty message has a signature.
GOGEX_FOR_LAUNCH void message(const Launch &c, Block &b, Part part) {
  const bool sends = b.shape == Send, leads = GOGEX_THREAD == 0;
  const u32 from = sends ? b.rank : b.peer, to = sends ? b.peer : b.rank;
  gogex_address fifo = workspace(c, from) + fifos_at + (to * pair_channels + channel(c)) * fifo_stride;
  GOGEX_GLOBAL Header *peer = header(c, b.peer);
  GOGEX_GLOBAL ChannelState *other_end = sends ? &peer->recvs[b.rank][channel(c)] : &peer->sends[b.rank][channel(c)];
  u64 done = 0;
  GOGEX_ROLLED do {
    const u32 n = GOGEX_LESSER(part.bytes - done, (u64)piece_bytes);
    const u64 end = b.position + record_align + ((n + record_align - 1) & ~(record_align - 1));
    gogex_address record = fifo + b.position % fifo_bytes;
    GOGEX_GLOBAL Signature *signature = (GOGEX_GLOBAL Signature *)record;
    // A Recv does not wait for `end`: a message that differs may be shorter.
    const u64 needed = !sends ? b.position + 1 : end > fifo_bytes ? end - fifo_bytes : 0;
    if (leads) {
      const bool has_room = sends && gogex_poll(&b.state->other) >= needed;
      if (has_room) gogex_acquire();
      if (has_room || await(c, b, b.peer, &b.state->other, needed)) {
        if (sends) store(signature, c.signature);
        else if (done == 0) agrees(c, b, b.peer, signature);
      }
    }
    if (!together(b)) return;
    if (n > 0) {
      gogex_address own = (sends ? c.src : c.dst) + part.at + done, piece = record + record_align;
      gogex_copy(sends ? piece : own, sends ? own : piece, n, GOGEX_THREAD, GOGEX_THREADS);
    }
    gogex_flush();
    if (!together(b)) return;
    if (leads) gogex_publish(&other_end->other, end);
    b.position = end, done += n;
  } while (done < part.bytes);
  if (leads && sends && c.block > piece_bytes) await(c, b, b.peer, &b.state->other, b.position);
}

GOGEX_FUNCTION void run(const Call &c) {
  Block b = begin(c);
  if (b.shape == Gate) {
    if (GOGEX_THREAD == 0) gate(c, b);
    return;
  }
  const bool entered = enter(c, b);
  if (entered) {
    const Part part = share(c.block, c.channels, GOGEX_BLOCK);
    if (b.shape == Send || b.shape == Recv) message(c, b, part);
    else collective(c, b, part);
  }
  leave(c, b, entered);
}

}  // namespace gogex_fuse

GOGEX_KERNEL GOGEX_BOUNDS(gogex_fuse::max_threads) void gogex_fused(const gogex_fuse::Call c) { gogex_fuse::run(c); }
