// gogex_fused_group does the Sends and Recvs of a group. Each lane has a block for each channel of its widest message, and
// to its peer and its host it is a series of launches of gogex_fused. All blocks must run at once.

namespace gogex_fuse {

// A Turn is one message of a lane, as a Call would have it.
struct Turn {
  gogex_address own, peers, dst, src;
  GOGEX_GLOBAL Control *control;
  gogex_word failed_at;
  Signature signature;
  u64 block, serial, number;
  u32 rank, size, peer, shape, order, channel;
  u32 channels;  // the lane's blocks, which all arrive
};

GOGEX_FUNCTION gogex_address workspace(const Turn &t, u32 member) { return member == t.rank ? t.own : t.peers; }
GOGEX_FUNCTION u32 channel(const Turn &t) { return t.channel; }

GOGEX_FUNCTION GOGEX_GLOBAL Half *table(const Turn &t) {
  return (GOGEX_GLOBAL Half *)(t.own + fifos_at + (t.peer * pair_channels + (t.shape == Recv)) * fifo_stride + table_at);
}

// Copies between address spaces, which the assignment of a struct cannot.
#define GOGEX_COPY_HALF(to, from)                                                            \
  (to).data = (from).data, (to).bytes = (from).bytes, (to).channels = (from).channels;       \
  GOGEX_UNROLLED for (u32 word = 0; word < 4; word++) (to).signature.words[word] = (from).signature.words[word]

// Keeps a lane's blocks from starting a message before all have ended the last. They add up to 12, however many they are.
GOGEX_FUNCTION void meet(const Turn &t, Block &b) {
  static_assert(pair_channels <= 4, "12 has each number of blocks as a factor");
  await(t, b, b.peer, &b.order->met, (gogex_add_here(&b.order->met, 12 / t.channels) / 12 + 1) * 12);
}

GOGEX_FUNCTION void serve(const GroupCall &g) {
  u32 lane = 0;
  Turn t = {};
  GOGEX_ROLLED for (t.channel = GOGEX_BLOCK; t.channel >= g.lanes[lane].blocks; lane++) t.channel -= g.lanes[lane].blocks;
  const u32 first = g.lanes[lane].first, halves = g.lanes[lane].halves;
  const u64 serial = g.lanes[lane].serial;
  t.order = g.lanes[lane].order, t.channels = g.lanes[lane].blocks, t.control = g.lanes[lane].control;
  t.peer = (t.order - 1) % max_members, t.shape = t.order <= max_members ? Send : Recv;
  t.rank = g.rank, t.size = g.size, t.number = g.number, t.failed_at = g.failed_at;
  t.own = g.workspaces[t.rank], t.peers = g.workspaces[t.peer];
  if (g.mode == ToTables) {
    GOGEX_ROLLED for (u32 i = GOGEX_THREAD; i < halves; i += GOGEX_THREADS) {
      GOGEX_COPY_HALF(table(t)[serial + i], g.halves[first + i]);
    }
    return;
  }
  if ((t.serial = g.lanes[lane].gate) != 0 && GOGEX_THREAD == 0) gate(t, begin(t));
  GOGEX_ROLLED for (u32 i = 0; i < halves; i++) {
    Half h;
    if (g.mode == Inline) {
      GOGEX_COPY_HALF(h, g.halves[first + i]);
    } else {
      GOGEX_COPY_HALF(h, table(t)[i]);
    }
    t.dst = t.src = h.data, t.block = h.bytes, t.signature = h.signature, t.serial = serial ? serial + i : 0;
    Block b = begin(t);
    const bool entered = enter(t, b);
    if (entered && t.channel < h.channels) message(t, b, share(h.bytes, h.channels, t.channel));
    leave(t, b, entered);
    if (GOGEX_THREAD == 0 && t.channels > 1 && i + 1 < halves) meet(t, b);
  }
}

}  // namespace gogex_fuse

GOGEX_ROOMY_KERNEL void gogex_fused_group(const gogex_fuse::GroupCall g) { gogex_fuse::serve(g); }

// gogex_fused_relay is the copy of fused.Relay.
struct gogex_relayed {
  GOGEX_GLOBAL gogex_fuse::Errand *errand;
};

GOGEX_KERNEL void gogex_fused_relay(const gogex_relayed c) { gogex_copy_as_grid(c.errand->dst, c.errand->src, c.errand->bytes); }
