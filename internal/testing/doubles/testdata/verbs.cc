// A shim around the real libibverbs, which makes the first adapter behave as hardware may and soft-RoCE never does.
// It is preloaded, and gives its own functions to whoever looks the library's up with dlsym. It ends the process if a
// rule of the manual is broken. These variables set it up:
//
//   SHIM_ADAPTERS     The adapters to list, apart by spaces, each as NAME[:FIELD=VALUE]... The fields are
//                       rail   ports reach only those with the same number
//                       speed  active_speed
//                       keys   the table of partition keys, in hexadecimal and apart by commas
//                       sysfs  its folder
//   SHIM_LATE_WRITES  An inline RDMA write is acknowledged, but lands only with its connection's next request.
//   SHIM_OLD_KERNEL   The kernel does not copy pinned pages at a fork.
//   SHIM_ONLY_FLUSH   A request that cannot be sent is reported as flushed, as by the soft-RoCE of Linux 6.12.
//
// A test calls the functions named shim_* to take the link down, raise events and read counts.
#include <dlfcn.h>
#include <endian.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <sstream>
#include <string>
#include <vector>

#undef ibv_query_port
#undef ibv_reg_mr

namespace {

[[noreturn]] void broken(const char* rule) {
  fprintf(stderr, "verbs shim: %s\n", rule);
  _exit(99);
}

struct Adapter {
  ibv_device listed;
  ibv_device* real;
  int rail = 0, speed = 32;
  std::vector<uint16_t> keys{0xffff};
};

struct Context {
  Adapter* adapter;
  ibv_context_ops ops;
  int events;       // the other end of async_fd, which is a pipe
  int kernelEvents;  // what it was
};

struct Queue {
  ibv_qp* qp;
  uint16_t key = 0xffff;
  bool failed = false;  // it has reported that its retries ran out
  bool holding = false;
  ibv_send_wr held;
  std::string data;
};

struct State {
  std::mutex mu;
  std::vector<Adapter*> adapters;
  std::map<ibv_context*, Context> contexts;
  std::map<uint32_t, Queue> queues;
  std::map<ibv_ah*, bool> leadsNowhere;
  bool down = false, forkSafe = false, registered = false;
  long counts[4] = {};
};
enum { Reads, RelaxedRegions, Unacknowledged, RetriesExceeded };

State& state() {
  static State* s = new State;  // never destroyed, as threads outlive exit
  return *s;
}
#define LOCKED      \
  State& s = state(); \
  std::lock_guard<std::mutex> lock(s.mu)

void* library;

void* lookUp(void* handle, const char* name) {
  static auto real = reinterpret_cast<void* (*)(void*, const char*)>(dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34"));
  return real(handle, name);
}
#define REAL(name) reinterpret_cast<decltype(&name)>(lookUp(library, #name))

std::vector<std::string> split(const std::string& text, char at) {
  std::vector<std::string> parts;
  std::istringstream in(text);
  for (std::string part; std::getline(in, part, at);) parts.push_back(part);
  return parts;
}

Adapter* describe(const std::string& text, ibv_device* real) {
  auto fields = split(text, ':');
  auto* a = new Adapter{*real, real};
  snprintf(a->listed.name, sizeof a->listed.name, "%s", fields[0].c_str());
  for (size_t i = 1; i < fields.size(); i++) {
    auto pair = split(fields[i], '=');
    if (pair[0] == "rail") {
      a->rail = std::stoi(pair[1]);
    } else if (pair[0] == "speed") {
      a->speed = std::stoi(pair[1]);
    } else if (pair[0] == "sysfs") {
      snprintf(a->listed.ibdev_path, sizeof a->listed.ibdev_path, "%s", pair[1].c_str());
    } else if (pair[0] == "keys") {
      a->keys.clear();
      for (auto& key : split(pair[1], ',')) a->keys.push_back(std::stoi(key, nullptr, 16));
    } else {
      broken("SHIM_ADAPTERS has an unknown field");
    }
  }
  return a;
}

ibv_device** listDevices(int* count) {
  LOCKED;
  if (s.adapters.empty()) {
    ibv_device** real = REAL(ibv_get_device_list)(count);  // kept, and so is its first
    if (!real || !*real) broken("there is no adapter to stand on");
    const char* all = getenv("SHIM_ADAPTERS");
    for (auto& text : split(all ? all : (*real)->name, ' ')) s.adapters.push_back(describe(text, *real));
  }
  auto** list = new ibv_device*[s.adapters.size() + 1]();
  for (*count = 0; *count < int(s.adapters.size()); ++*count) list[*count] = &s.adapters[*count]->listed;
  return list;
}

void freeList(ibv_device** list) { delete[] list; }

// A datagram arrives only with the right queue key, so that is made to depend on the partition.
uint32_t inPartition(uint32_t queueKey, uint16_t key) { return queueKey ^ (key & 0x7fff); }

int postSend(ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad) {
  LOCKED;
  auto post = s.contexts.at(qp->context).ops.post_send;
  Queue& q = s.queues.at(qp->qp_num);
  for (; wr; wr = wr->next) {
    ibv_send_wr one = *wr;
    one.next = nullptr;
    if (q.holding) {
      ibv_sge span{reinterpret_cast<uintptr_t>(q.data.data()), uint32_t(q.data.size()), 0};
      q.holding = false, q.held.sg_list = &span, q.held.send_flags = IBV_SEND_INLINE;
      if (int err = post(qp, &q.held, bad)) return err;
    }
    if (qp->qp_type == IBV_QPT_UD) {
      bool lost = s.down || s.leadsNowhere.at(one.wr.ud.ah) || !(q.key & 0x8000);
      one.wr.ud.remote_qkey = inPartition(one.wr.ud.remote_qkey, q.key) ^ (lost ? 1 << 20 : 0);
    } else if (one.opcode == IBV_WR_RDMA_READ) {
      s.counts[Reads]++;
    } else if (one.opcode == IBV_WR_RDMA_WRITE && one.send_flags & IBV_SEND_INLINE && getenv("SHIM_LATE_WRITES")) {
      q.holding = true, q.held = one;
      q.data.assign(reinterpret_cast<char*>(one.sg_list->addr), one.sg_list->length);
      one.num_sge = 0, one.send_flags &= ~IBV_SEND_INLINE;
    }
    if (int err = post(qp, &one, bad)) return err;
  }
  return 0;
}

// While the link is down a request arrives, but its acknowledgement does not. What follows it may or may not arrive.
int poll(ibv_cq* cq, int room, ibv_wc* done) {
  LOCKED;
  int n = s.contexts.at(cq->context).ops.poll_cq(cq, room, done);
  for (int i = 0; i < n; i++) {
    bool unsent = done[i].status == IBV_WC_LOC_QP_OP_ERR || done[i].status == IBV_WC_LOC_PROT_ERR;
    if (unsent && getenv("SHIM_ONLY_FLUSH")) done[i].status = IBV_WC_WR_FLUSH_ERR;
    auto found = s.queues.find(done[i].qp_num);
    if (found == s.queues.end() || done[i].status != IBV_WC_SUCCESS || done[i].opcode & IBV_WC_RECV) continue;
    Queue& q = found->second;
    if (q.failed) {
      done[i].status = IBV_WC_WR_FLUSH_ERR;
    } else if (s.down && q.qp->qp_type == IBV_QPT_RC) {
      ibv_qp_attr a{};
      a.qp_state = IBV_QPS_ERR;
      REAL(ibv_modify_qp)(q.qp, &a, IBV_QP_STATE);
      q.failed = true, done[i].status = IBV_WC_RETRY_EXC_ERR;
      s.counts[RetriesExceeded]++;
    }
  }
  return n;
}

ibv_context* openDevice(ibv_device* listed) {
  LOCKED;
  auto* a = reinterpret_cast<Adapter*>(listed);
  ibv_context* c = REAL(ibv_open_device)(a->real);
  if (!c) return c;
  int ends[2];
  if (pipe2(ends, O_CLOEXEC)) broken("no pipe for events");
  s.contexts[c] = {a, c->ops, ends[1], c->async_fd};
  c->async_fd = ends[0];
  c->ops.post_send = postSend, c->ops.poll_cq = poll;
  return c;
}

int closeDevice(ibv_context* c) {
  LOCKED;
  close(s.contexts.at(c).events), close(c->async_fd);
  c->async_fd = s.contexts.at(c).kernelEvents;
  s.contexts.erase(c);
  return REAL(ibv_close_device)(c);
}

// The kernel is told where a new object's events are to go, and would refuse the pipe.
template <typename Make>
auto withKernelEvents(ibv_context* c, Make make) {
  LOCKED;
  std::swap(c->async_fd, s.contexts.at(c).kernelEvents);
  auto made = make();
  std::swap(c->async_fd, s.contexts.at(c).kernelEvents);
  return made;
}

ibv_cq* newCompletions(ibv_context* c, int room, void* own, ibv_comp_channel* channel, int vector) {
  return withKernelEvents(c, [&] { return REAL(ibv_create_cq)(c, room, own, channel, vector); });
}

ibv_srq* newReceives(ibv_pd* pd, ibv_srq_init_attr* a) {
  return withKernelEvents(pd->context, [&] { return REAL(ibv_create_srq)(pd, a); });
}

ibv_qp* newQueue(ibv_pd* pd, ibv_qp_init_attr* a) {
  return withKernelEvents(pd->context, [&] { return REAL(ibv_create_qp)(pd, a); });
}

// RoCE has no use for a LID, so that tells which rail a path leads to.
int queryPort(ibv_context* c, uint8_t port, _compat_ibv_port_attr* out) {
  LOCKED;
  int err = REAL(ibv_query_port)(c, port, out);
  auto* attributes = reinterpret_cast<ibv_port_attr*>(out);
  const Adapter* a = s.contexts.at(c).adapter;
  attributes->lid = a->rail, attributes->active_width = 2, attributes->active_speed = a->speed;
  attributes->pkey_tbl_len = a->keys.size();
  return err;
}

int queryKey(ibv_context* c, uint8_t, int index, __be16* key) {
  LOCKED;
  *key = htobe16(s.contexts.at(c).adapter->keys.at(index));
  return 0;
}

ibv_ah* newAddress(ibv_pd* pd, ibv_ah_attr* a) {
  ibv_ah* address = REAL(ibv_create_ah)(pd, a);
  LOCKED;
  s.leadsNowhere[address] = a->dlid != s.contexts.at(pd->context).adapter->rail;
  return address;
}

int modifyQueue(ibv_qp* qp, ibv_qp_attr* given, int mask) {
  LOCKED;
  const Adapter* adapter = s.contexts.at(qp->context).adapter;
  ibv_qp_attr a = *given;
  Queue& q = s.queues[qp->qp_num];
  q.qp = qp;
  if (mask & IBV_QP_PKEY_INDEX) q.key = adapter->keys.at(a.pkey_index), a.pkey_index = 0;
  if (mask & IBV_QP_AV && a.ah_attr.dlid != adapter->rail) broken("a connection between rails that are apart");
  if (mask & IBV_QP_AV && !(q.key & 0x8000)) broken("a connection of a limited member");
  a.qkey = inPartition(a.qkey, q.key);
  a.rq_psn ^= q.key << 7, a.sq_psn ^= q.key << 7;  // so ends in two partitions never agree
  return REAL(ibv_modify_qp)(qp, &a, mask);
}

int freeQueue(ibv_qp* qp) {
  LOCKED;
  s.queues.erase(qp->qp_num);
  return REAL(ibv_destroy_qp)(qp);
}

void advise(void* address, size_t bytes, int advice) {
  uintptr_t page = getpagesize(), first = reinterpret_cast<uintptr_t>(address), start = first / page * page;
  if (madvise(reinterpret_cast<void*>(start), first + bytes - start, advice)) broken("madvise failed");
}

ibv_mr* registerAt(ibv_pd* pd, void* address, size_t bytes, uint64_t at, unsigned access) {
  LOCKED;
  if (access & IBV_ACCESS_RELAXED_ORDERING) {
    if (access & IBV_ACCESS_REMOTE_WRITE) broken("with relaxed ordering, writes to one place leave it in an unknown state");
    s.counts[RelaxedRegions]++;
  }
  ibv_mr* region = REAL(ibv_reg_mr_iova2)(pd, address, bytes, at, access);
  s.registered = true;
  if (region && s.forkSafe) advise(address, bytes, MADV_DONTFORK);
  return region;
}

ibv_mr* registerPlain(ibv_pd* pd, void* address, size_t bytes, int access) {
  if (access & IBV_ACCESS_OPTIONAL_RANGE) broken("optional flags need ibv_reg_mr_iova2");
  return registerAt(pd, address, bytes, reinterpret_cast<uintptr_t>(address), access);
}

int deregister(ibv_mr* region) {
  LOCKED;
  if (s.forkSafe) advise(region->addr, region->length, MADV_DOFORK);
  return REAL(ibv_dereg_mr)(region);
}

ibv_fork_status forkStatus() {
  LOCKED;
  return !getenv("SHIM_OLD_KERNEL") ? REAL(ibv_is_fork_initialized)() : s.forkSafe ? IBV_FORK_ENABLED : IBV_FORK_DISABLED;
}

int forkInit() {
  LOCKED;
  if (!getenv("SHIM_OLD_KERNEL")) return REAL(ibv_fork_init)();
  if (s.registered && !s.forkSafe) return EINVAL;
  s.forkSafe = true;
  return 0;
}

int getEvent(ibv_context* c, ibv_async_event* event) {
  LOCKED;
  if (!(fcntl(c->async_fd, F_GETFL) & O_NONBLOCK)) broken("ibv_get_async_event would block");
  return REAL(ibv_get_async_event)(c, event);
}

void ackEvent(ibv_async_event* event) {
  LOCKED;
  s.counts[Unacknowledged]--;
  REAL(ibv_ack_async_event)(event);
}

void raise(State& s, int kind) {
  struct {
    uint64_t element;
    uint32_t kind, reserved;
  } event{1, uint32_t(kind), 0};  // as the kernel writes it, for port 1
  for (auto& c : s.contexts) {
    if (write(c.second.events, &event, sizeof event) != sizeof event) broken("an event was lost");
    s.counts[Unacknowledged]++;
  }
}

}  // namespace

extern "C" {

// shim_event raises one that is about port 1, or about the device, in each context of this process.
void shim_event(int kind) {
  LOCKED;
  raise(s, kind);
}

void shim_link(int up) {
  LOCKED;
  s.down = !up;
  raise(s, up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
}

long shim_count(int which) {
  LOCKED;
  return s.counts[which];
}

void* dlsym(void* handle, const char* name) {
  void* real = lookUp(handle, name);
#define OWN(function, own) \
  if (real && !strcmp(name, #function)) return library = handle, reinterpret_cast<void*>(static_cast<decltype(&function)>(own))
  OWN(ibv_get_device_list, listDevices);
  OWN(ibv_free_device_list, freeList);
  OWN(ibv_open_device, openDevice);
  OWN(ibv_close_device, closeDevice);
  OWN(ibv_query_port, queryPort);
  OWN(ibv_query_pkey, queryKey);
  OWN(ibv_create_cq, newCompletions);
  OWN(ibv_create_srq, newReceives);
  OWN(ibv_create_qp, newQueue);
  OWN(ibv_create_ah, newAddress);
  OWN(ibv_modify_qp, modifyQueue);
  OWN(ibv_destroy_qp, freeQueue);
  OWN(ibv_reg_mr, registerPlain);
  OWN(ibv_reg_mr_iova2, registerAt);
  OWN(ibv_dereg_mr, deregister);
  OWN(ibv_is_fork_initialized, forkStatus);
  OWN(ibv_fork_init, forkInit);
  OWN(ibv_get_async_event, getEvent);
  OWN(ibv_ack_async_event, ackEvent);
  return real;
}
}
