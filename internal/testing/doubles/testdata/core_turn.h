// Processes take turns on a device: while a kernel of one runs, no kernel of another starts. The turn is kept in the
// header of every allocation that the process maps, so it binds those that share memory, and no unrelated test.
#pragma once

#include "core_memory.h"

namespace core __attribute__((visibility("hidden"))) {

// A process that its parent has yet to wait for has given its device up too.
inline bool is_running(pid_t pid) {
  int fd = open(("/proc/" + std::to_string(pid) + "/stat").c_str(), O_RDONLY | O_CLOEXEC);
  if (fd < 0) return errno != ENOENT && errno != ESRCH;
  char text[128] = {};
  bool has_read = read(fd, text, sizeof text - 1) > 0;
  close(fd);
  const char *name_end = strrchr(text, ')');
  return has_read && name_end && name_end[2] != 'Z' && name_end[2] != 'X';
}

// This process's kernels on a device share one, which ends with the last of them.
class Turn {
 public:
  // Returns null while it is another process's turn.
  static std::shared_ptr<Turn> take(int device) {
    static auto *turns = new std::weak_ptr<Turn>[devices];
    if (auto turn = turns[device].lock()) return turn;
    auto turn = std::make_shared<Turn>(device);
    pid_t self = getpid();
    for (auto &[base, b] : heap.blocks)
      if (b->header && !turn->claim(b, self)) return nullptr;
    return turns[device] = turn, turn;
  }

  explicit Turn(int device) : device(device) {}
  Turn(const Turn &) = delete;
  ~Turn() {
    for (auto &b : claimed) b->header->turns[device] = 0;
  }

 private:
  bool claim(const BlockPtr &b, pid_t self) {
    auto &word = b->header->turns[device];
    pid_t holder = word;
    if (holder == self) return true;  // the memory is mapped twice
    if ((holder && is_running(holder)) || !word.compare_exchange_strong(holder, self)) return false;
    return claimed.push_back(b), true;
  }

  int device;
  std::vector<BlockPtr> claimed;
};

}  // namespace core
