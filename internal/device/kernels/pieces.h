// The kernel of mk.Class.CopyPieces. Each piece is cut into tiles, and 2^lane_bits neighbouring threads copy a tile. So
// tiny pieces get a thread each, and a few long ones still fill the device. Any one-dimensional grid covers them all.

enum { gogex_piece_dims = 4, gogex_tile_bytes = 8 << 10 };

typedef struct { gogex_u64 count, dst_stride, src_stride; } gogex_dim;  // count is 0 past the last
typedef struct { gogex_u64 dst, src; } gogex_offsets;                   // negative ones wrap around

// In OpenCL and SPIR-V the kernel takes the struct's words one by one. A pointer that is not read repeats src.
typedef struct {
  gogex_address dst, src, list, guard;
  gogex_u64 number;  // as for gogex_guarded_copy, or 0 for no guard
  gogex_u64 bytes, first, count, listed, lane_bits;
  gogex_offsets origin;
  gogex_dim dims[gogex_piece_dims];
} gogex_pieces;

GOGEX_FUNCTION gogex_offsets gogex_find_piece(const gogex_pieces *p, gogex_u64 number) {
  gogex_u64 dst = p->origin.dst, src = p->origin.src;
  GOGEX_UNROLLED for (int i = 0; i < gogex_piece_dims; i++) {
    const gogex_u64 count = p->dims[i].count;
    if (count == 0) break;
    const gogex_u64 outer = number < count ? 0 : number / count, digit = number - outer * count;
    dst += digit * p->dims[i].dst_stride, src += digit * p->dims[i].src_stride, number = outer;
  }
  if (p->listed) dst += GOGEX_AT(gogex_u64, p->list + 16 * number), src += GOGEX_AT(gogex_u64, p->list + 16 * number + 8);
  gogex_offsets at = {dst, src};
  return at;
}

#define GOGEX_COPY_AS(T) \
  GOGEX_ROLLED for (gogex_u32 at = lane * sizeof(T); at < bytes; at += lanes * sizeof(T)) GOGEX_AT(T, dst + at) = GOGEX_AT(T, src + at)

// gogex_copy takes the ends of a vector byte by byte, and they would be all of a short tile.
GOGEX_FUNCTION void gogex_copy_tile(gogex_address dst, gogex_address src, gogex_u32 bytes, gogex_u32 lane, gogex_u32 lanes) {
#if defined(GOGEX_CPU) && defined(__clang__)
  if (lanes == 1 && bytes >= 256) {  // the C library has wider vectors than ours, and string instructions
    __builtin_memcpy(dst, src, bytes);
    return;
  }
#endif
  const gogex_u32 to = (gogex_u32)(gogex_u64)dst, from = (gogex_u32)(gogex_u64)src, skew = to | from | bytes;
  if ((skew & 15) == 0 || (skew & 1) != 0 || (bytes >= 256 && ((to ^ from) & 15) == 0)) gogex_copy(dst, src, bytes, lane, lanes);
  else if ((skew & 7) == 0) GOGEX_COPY_AS(gogex_u64);
  else if ((skew & 3) == 0) GOGEX_COPY_AS(gogex_u32);
  else GOGEX_COPY_AS(gogex_u16);
}

GOGEX_FUNCTION void gogex_copy_pieces_as_grid(const gogex_pieces *p) {
  const gogex_u32 lane_bits = (gogex_u32)p->lane_bits, lanes = 1u << lane_bits;
  const gogex_u64 tiles = (p->bytes - 1) / gogex_tile_bytes + 1, shares = p->count * tiles << lane_bits;
  GOGEX_ROLLED for (gogex_u64 i = GOGEX_GRID_THREAD; i < shares; i += GOGEX_GRID_THREADS) {
    const gogex_u64 tile = i >> lane_bits, piece = tiles == 1 ? tile : tile / tiles;
    const gogex_u64 skip = (tile - piece * tiles) * gogex_tile_bytes, left = p->bytes - skip;
    const gogex_offsets at = gogex_find_piece(p, p->first + piece);
    gogex_copy_tile(p->dst + (at.dst + skip), p->src + (at.src + skip),
                    left < gogex_tile_bytes ? (gogex_u32)left : (gogex_u32)gogex_tile_bytes, (gogex_u32)i & (lanes - 1), lanes);
  }
}

#ifdef GOGEX_OPENCL
#define GOGEX_DIM(i) gogex_u64 count##i, gogex_u64 dst##i, gogex_u64 src##i
GOGEX_KERNEL void gogex_copy_pieces(GOGEX_PARAMETER(dst), GOGEX_PARAMETER(src), GOGEX_PARAMETER(list), GOGEX_PARAMETER(guard),
                                    gogex_u64 number, gogex_u64 bytes, gogex_u64 first, gogex_u64 count, gogex_u64 listed,
                                    gogex_u64 lane_bits, gogex_u64 dst_at, gogex_u64 src_at, GOGEX_DIM(0), GOGEX_DIM(1),
                                    GOGEX_DIM(2), GOGEX_DIM(3)) {
  __local gogex_u64 guarding[1];
  if (GOGEX_THREAD == 0) guarding[0] = number == 0 ? 1 : *(volatile __global gogex_u64 *)GOGEX_ARGUMENT(guard);
  barrier(CLK_LOCAL_MEM_FENCE);
  const gogex_pieces p = {GOGEX_ARGUMENT(dst), GOGEX_ARGUMENT(src), GOGEX_ARGUMENT(list), GOGEX_ARGUMENT(guard),
                          number, bytes, first, count, listed, lane_bits, {dst_at, src_at},
                          {{count0, dst0, src0}, {count1, dst1, src1}, {count2, dst2, src2}, {count3, dst3, src3}}};
  if (guarding[0] > number) gogex_copy_pieces_as_grid(&p);
}
#else
GOGEX_KERNEL void gogex_copy_pieces(const gogex_pieces p) {
  if (p.number == 0 || gogex_any(GOGEX_THREAD == 0 && gogex_recall((gogex_word)p.guard) > p.number)) gogex_copy_pieces_as_grid(&p);
}
#endif
