// Runs the kernels on the host. Each request is four uint64s (index in Types, elements, sources, op) and then the
// sources; the reply is the result. KERNELS lists the kernels, as K(name) K(name) ...
#define GOGEX_HOST
#include "../reduce.h"

#include <cstdio>
#include <vector>

template <class T, class... Rest>
static void serve(void (*kernel)(T *, Rest...), gogex_u64 elements, gogex_u32 sources, gogex_u32 op) {
  std::vector<std::vector<T>> data(sources, std::vector<T>(elements));
  const T *s[16] = {}; // so that reading an unused source faults
  for (gogex_u32 k = 0; k < sources; k++) {
    s[k] = data[k].data();
    if (fread(data[k].data(), sizeof(T), elements, stdin) != elements) return;
  }
  T *dst = data[sources / 2].data();
  gogex_threads = 7;
  for (gogex_thread = 0; gogex_thread < gogex_threads; gogex_thread++) {
    kernel(dst, s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7], s[8], s[9], s[10], s[11], s[12], s[13], s[14], s[15],
           elements, sources, op);
  }
  fwrite(dst, sizeof(T), elements, stdout);
}

int main() {
  for (gogex_u64 request[4]; fread(request, sizeof request, 1, stdin) == 1;) {
    gogex_u64 index = 0;
#define K(name) if (index++ == request[0]) serve(name, request[1], request[2], request[3]);
    KERNELS
  }
}
