// Runs the reduction kernels on the host. A request is a kernel's name in 32 bytes; the uint64s bytes and count; the
// shift from 16-byte alignment of dst and of each source; and the sources. The reply is the result.
#define GOGEX_HOST
#include "../kernels.h"

#include <cstdio>
#include <cstring>
#include <map>
#include <string>
#include <vector>

#define KERNEL(op, type, ...) {"gogex_reduce_" #op "_" #type, gogex_reduce_##op##_##type},
static const std::map<std::string, void (*)(gogex_reduction)> kernels = {GOGEX_FOLDS(KERNEL)};

static bool take(void *into, size_t bytes) { return fread(into, 1, bytes, stdin) == bytes; }

int main() {
  for (char name[32]; take(name, sizeof name);) {
    gogex_reduction r = {};  // so that reading an unused source faults
    gogex_u64 shifts[1 + gogex_max_sources];
    if (!take(&r.bytes, 8) || !take(&r.count, 8) || !take(shifts, 8 * (1 + r.count))) return 1;
    std::vector<std::vector<char>> buffers;
    auto buffer = [&](gogex_u64 shift) { return buffers.emplace_back(shift + r.bytes).data() + shift; };
    for (gogex_u64 k = 0; k < r.count; k++)
      if (!take(r.sources[k] = buffer(shifts[1 + k]), r.bytes)) return 1;
    r.dst = shifts[0] == shifts[1 + r.count / 2] ? r.sources[r.count / 2] : buffer(shifts[0]);
    for (gogex_u32 i = 0; i < 6; i++) {
      gogex_place = {i % 3, 3, i / 3, 2};
      kernels.at(name)(r);
    }
    fwrite(r.dst, 1, r.bytes, stdout);
  }
}
