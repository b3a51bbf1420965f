// A shim around the real libfabric, which shows its tcp provider as cxi or as efa at their strictest. It ends the process
// when its caller breaks a rule of the manual, and it delays, reorders and refuses whatever the manual lets a provider.
//
//   GOGEX_OFI_REAL       the real library's path
//   GOGEX_OFI_AS         cxi: FI_MR_ENDPOINT, offsets, keys of 32 bits unless it may choose them, a wait object, credentials
//                        efa: FI_MR_VIRT_ADDR, its own keys of 64 bits, no wait object, and no fi_inject; efa-direct is listed first
//   GOGEX_OFI_INTERFACE  the one that carries the data; lo by default
//   GOGEX_OFI_DEAF       if set, all that is sent is lost, as behind a firewall
//   GOGEX_OFI_PINNED     if set, no more memory is registered, as at ulimit -l
//   GOGEX_OFI_LINK_LOCAL the adapter that shows a link-local address
//
// A region of one int that holds -1 stands for one that is slow to pin: it becomes -2, and is registered once that changes.
// One that holds -3 is slow to close in the same way.
#include <dlfcn.h>
#include <netinet/in.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <list>
#include <random>
#include <set>
#include <string>
#include <vector>

namespace {

void require(bool kept, const char* rule) {
  if (kept) return;
  fprintf(stderr, "libfabric shim: broken rule: %s\n", rule);
  _exit(99);
}

std::string setting(const char* name, const char* fallback) { return getenv(name) ? getenv(name) : fallback; }

bool cxi() { return setting("GOGEX_OFI_AS", "") == "cxi"; }

template <class F>
F real(F, const char* name) {
  static void* library = dlopen(setting("GOGEX_OFI_REAL", "").c_str(), RTLD_NOW | RTLD_LOCAL);
  require(library, "GOGEX_OFI_REAL names the real library");
  return reinterpret_cast<F>(dlsym(library, name));
}
#define REAL(f) real(&f, #f)

uint64_t chance(uint64_t below) {
  thread_local std::mt19937_64 generator(std::random_device{}());
  return generator() % below;
}

// underneath returns what the real library offers on the interface.
fi_info* underneath() {
  static fi_info* found = [] {
    fi_info *hints = REAL(fi_dupinfo)(nullptr), *list = nullptr;
    hints->caps = FI_MSG | FI_RMA;
    hints->ep_attr->type = FI_EP_RDM;
    hints->addr_format = FI_SOCKADDR_IN;
    hints->domain_attr->name = strdup(setting("GOGEX_OFI_INTERFACE", "lo").c_str());
    hints->fabric_attr->prov_name = strdup("tcp");
    require(REAL(fi_getinfo)(FI_VERSION(1, 17), nullptr, nullptr, 0, hints, &list) == 0, "the real library has tcp");
    return list;
  }();
  return found;
}

constexpr uint64_t addressBits = (1ULL << 48) - 1;

// Every object begins with the header's struct, so that its address is also that of its fid.
struct Fabric {
  fid_fabric shown;
  fid_fabric* real;
  std::atomic<int> children;
};

struct Region;
struct Domain {
  fid_domain shown;
  fid_domain* real;
  Fabric* fabric;
  int mode, children;
  bool hmem;
  std::atomic<bool> entered;
  std::set<Region*> regions;
};

// A Call holds a domain, as FI_THREAD_DOMAIN has the caller do.
struct Call {
  Domain* domain;
  explicit Call(Domain* d) : domain(d) { require(!d->entered.exchange(true), "one thread at a time uses a domain"); }
  ~Call() { domain->entered = false; }
};

struct Endpoint;
struct Region {
  fid_mr shown;
  fid_mr* real;
  Domain* domain;
  Endpoint* endpoint;
  char* start;
  size_t bytes;
  uint64_t access;
  bool enabled;
};

struct Operation {
  enum Kind { receive, send, read, write } kind;
  void* context;  // null if the caller hears no more of it
  Region* region;
  iovec span;
  fi_addr_t peer;
  fi_rma_iov remote;
  std::vector<char> copy;
  int delay;  // in polls
  bool issued, done, cancelled;
  fi_cq_err_entry outcome;
};

struct Queue {
  fid_cq shown;
  fid_cq* real;
  Domain* domain;
  Endpoint* endpoint;
  size_t size;
  bool waits;
};

struct Vector {
  fid_av shown;
  fid_av* real;
  Domain* domain;
  std::set<fi_addr_t> known;
};

struct Endpoint {
  fid_ep shown;
  fid_ep* real;
  Domain* domain;
  Queue* queue;
  Vector* vector;
  bool enabled, doomed;
  std::list<Operation> operations;
};

template <class T, class F>
T* as(F* shown) { return reinterpret_cast<T*>(shown); }

template <class T>
int closeChild(fid* f) {
  T* child = as<T>(f);
  Call call(child->domain);
  int result = fi_close(&child->real->fid);
  child->domain->children--;
  delete child;
  return result;
}

// Regions.

void dawdle(void* start, size_t bytes, int sign) {
  if (bytes != sizeof(std::atomic<int>)) return;
  auto word = static_cast<std::atomic<int>*>(start);
  for (int seen = sign; word->compare_exchange_strong(seen, -2) || seen == -2; seen = sign) usleep(1000);
}

void enableRegion(Region* r, uint64_t key) {
  r->enabled = true;
  r->shown.key = key;
}

fi_ops regionOps = {
    sizeof(fi_ops),
    [](fid* f) {
      Region* r = as<Region>(f);
      dawdle(r->start, r->bytes, -3);
      if (Endpoint* e = r->endpoint) {
        for (Operation& op : e->operations) {
          require(op.region != r || op.kind != Operation::receive || op.cancelled, "a receive is cancelled before its region is closed");
          e->doomed |= op.region == r;
        }
      }
      // Under FI_MR_ENDPOINT the manual leaves no way to end an operation that has begun, so that is excused.
      require(!r->endpoint || !r->endpoint->doomed || r->domain->mode & FI_MR_ENDPOINT, "a region outlives the operations on it");
      r->domain->regions.erase(r);
      return closeChild<Region>(f);
    },
    [](fid* f, fid* to, uint64_t flags) {
      Region* r = as<Region>(f);
      require(r->domain->mode & FI_MR_ENDPOINT && to->fclass == FI_CLASS_EP && !flags && !r->enabled, "a region is bound only under FI_MR_ENDPOINT");
      r->endpoint = as<Endpoint>(to);
      return 0;
    },
    [](fid* f, int command, void*) {
      Region* r = as<Region>(f);
      require(command == FI_ENABLE && r->endpoint && r->endpoint->enabled, "a region is bound to an enabled endpoint before it is enabled");
      enableRegion(r, fi_mr_key(r->real));
      return 0;
    },
};

int registerRegion(fid* f, const fi_mr_attr* attr, uint64_t flags, fid_mr** made) {
  Domain* d = as<Domain>(f);
  Call call(d);
  require(attr->iov_count == 1 && !attr->offset && !flags && !attr->auth_key_size, "a region is one span, at offset 0");
  require(attr->iface == FI_HMEM_SYSTEM || d->hmem, "device memory needs FI_HMEM");
  if (attr->iface != FI_HMEM_SYSTEM) return -FI_ENOSYS;
  if (getenv("GOGEX_OFI_PINNED")) return -FI_ENOMEM;
  std::string monitor = setting("FI_MR_CACHE_MONITOR", "memhooks");
  require(monitor != "memhooks", "a program that unmaps without libc does not rely on memhooks");
  auto start = reinterpret_cast<uintptr_t>(attr->mr_iov->iov_base), page = start & -uintptr_t(getpagesize());
  require(msync(reinterpret_cast<void*>(page), start - page + attr->mr_iov->iov_len, MS_ASYNC) == 0, "FI_MR_ALLOCATED: a region is mapped");
  dawdle(attr->mr_iov->iov_base, attr->mr_iov->iov_len, -1);
  uint64_t key = attr->requested_key;
  if (d->mode & FI_MR_PROV_KEY) {
    static std::atomic<uint64_t> serial;
    key = 1ULL << 63 | (serial++ & 0x3fff) << 48 | start;  // so that a peer's shim can turn addresses into offsets
  } else if (key >> 32) {
    return -FI_EKEYREJECTED;
  }
  fid_mr* under;
  if (int result = fi_mr_reg(d->real, attr->mr_iov->iov_base, attr->mr_iov->iov_len, attr->access, 0, key, 0, &under, nullptr)) return result;
  auto r = new Region{{{FI_CLASS_MR, nullptr, &regionOps}, nullptr, FI_KEY_NOTAVAIL}, under, d, nullptr,
                      static_cast<char*>(attr->mr_iov->iov_base), attr->mr_iov->iov_len, attr->access};
  r->shown.mem_desc = r;
  if (!(d->mode & FI_MR_ENDPOINT)) enableRegion(r, key);
  d->regions.insert(r);
  d->children++;
  *made = &r->shown;
  return 0;
}

// Operations.

// begin checks an operation and queues it. A descriptor of null is for fi_inject.
ssize_t begin(fid_ep* shown, Operation op, void** descriptor, uint64_t flags) {
  Endpoint* e = as<Endpoint>(shown);
  Call call(e->domain);
  require(e->enabled && !e->doomed, "an endpoint is enabled, and has all of its regions");
  require(op.kind == Operation::receive || e->vector->known.count(op.peer), "a peer's address has been inserted");
  size_t reported = 0;
  if (descriptor) {
    const uint64_t needs[] = {FI_RECV, FI_SEND, FI_READ, FI_WRITE};
    Region* r = op.region = static_cast<Region*>(*descriptor);
    char* start = static_cast<char*>(op.span.iov_base);
    require(e->domain->regions.count(r) && r->enabled, "FI_MR_LOCAL: an operation has the descriptor of an enabled region");
    require(start >= r->start && start + op.span.iov_len <= r->start + r->bytes && r->access & needs[op.kind], "a region allows its operations");
    require(op.context, "FI_CONTEXT2: an operation has a context");
    for (Operation& other : e->operations) {
      require(other.context != op.context, "a context serves one operation at a time");
      reported += other.context != nullptr;
    }
    require(reported < e->queue->size, "a completion queue is not overrun");
    r->endpoint = e;
  }
  if (chance(16) == 0) return -FI_EAGAIN;
  if (op.context) memset(op.context, 0xa5, sizeof(fi_context2));
  op.delay = op.kind == Operation::receive ? 0 : chance(op.kind == Operation::send ? 4 : 16);
  // Unless it was asked to do better, a provider completes as soon as it has the data.
  if (op.kind == Operation::send || (op.kind == Operation::write && !(flags & FI_DELIVERY_COMPLETE))) {
    if (!descriptor || chance(2)) {
      e->operations.push_back(op);
      Operation& later = e->operations.back();
      later.copy.assign(static_cast<char*>(op.span.iov_base), static_cast<char*>(op.span.iov_base) + op.span.iov_len);
      later.span.iov_base = later.copy.data();
      later.context = later.region = nullptr;
      if (!descriptor) return 0;
      op.issued = op.done = true;
      op.delay = 0;
    }
  }
  e->operations.push_back(op);
  return 0;
}

ssize_t beginTransfer(fid_ep* e, Operation::Kind kind, const fi_msg_rma* m, uint64_t flags) {
  require(m->iov_count == 1 && m->rma_iov_count == 1 && m->desc && m->rma_iov->len == m->msg_iov->iov_len, "both ends of a transfer are one span of one length");
  fi_rma_iov remote = *m->rma_iov;
  if (as<Endpoint>(e)->domain->mode & FI_MR_VIRT_ADDR) remote.addr -= remote.key & addressBits;
  return begin(e, {kind, m->context, nullptr, *m->msg_iov, m->addr, remote}, m->desc, flags);
}

size_t injectSize() { return cxi() ? 192 : 0; }

fi_ops_msg messageOps = [] {
  fi_ops_msg ops = {sizeof ops};
  ops.recv = [](fid_ep* e, void* data, size_t bytes, void* descriptor, fi_addr_t from, void* context) {
    return begin(e, {Operation::receive, context, nullptr, {data, bytes}, from}, &descriptor, 0);
  };
  ops.sendmsg = [](fid_ep* e, const fi_msg* m, uint64_t flags) {
    require(m->iov_count == 1 && m->desc, "a message is one span, with a descriptor");
    return begin(e, {Operation::send, m->context, nullptr, *m->msg_iov, m->addr}, m->desc, flags);
  };
  ops.inject = [](fid_ep* e, const void* data, size_t bytes, fi_addr_t to) {
    require(bytes <= injectSize(), "fi_inject takes at most inject_size");
    return begin(e, {Operation::send, nullptr, nullptr, {const_cast<void*>(data), bytes}, to}, nullptr, 0);
  };
  return ops;
}();

fi_ops_rma transferOps = [] {
  fi_ops_rma ops = {sizeof ops};
  ops.readmsg = [](fid_ep* e, const fi_msg_rma* m, uint64_t flags) { return beginTransfer(e, Operation::read, m, flags); };
  ops.writemsg = [](fid_ep* e, const fi_msg_rma* m, uint64_t flags) { return beginTransfer(e, Operation::write, m, flags); };
  return ops;
}();

ssize_t issue(Endpoint* e, Operation& op) {
  fi_msg_rma m = {&op.span, nullptr, 1, op.peer, &op.remote, 1, &op};
  switch (op.kind) {
    case Operation::receive:
      return fi_recv(e->real, op.span.iov_base, op.span.iov_len, nullptr, op.peer, &op);
    case Operation::send:
      op.done = getenv("GOGEX_OFI_DEAF");
      return op.done ? 0 : fi_send(e->real, op.span.iov_base, op.span.iov_len, nullptr, op.peer, &op);
    case Operation::read:
      return fi_readmsg(e->real, &m, FI_COMPLETION);
    default:
      return fi_writemsg(e->real, &m, FI_COMPLETION | FI_DELIVERY_COMPLETE);
  }
}

// advance issues the operations whose delay is over, and delays the news of those that have ended.
void advance(Endpoint* e) {
  for (Operation& op : e->operations) {
    if (op.delay > 0) {
      op.delay--;
    } else if (!op.issued) {
      ssize_t result = issue(e, op);
      op.issued = result != -FI_EAGAIN;
      if (op.issued && result) op.done = true, op.outcome.err = -result;
    }
  }
  for (;;) {
    fi_cq_msg_entry entry;
    fi_cq_err_entry outcome = {};
    ssize_t n = fi_cq_read(e->queue->real, &entry, 1);
    if (n == 1) {
      outcome.op_context = entry.op_context, outcome.len = entry.len;
    } else if (n != -FI_EAVAIL || fi_cq_readerr(e->queue->real, &outcome, 0) != 1) {
      break;
    }
    if (auto op = static_cast<Operation*>(outcome.op_context)) op->done = true, op->outcome = outcome, op->delay = chance(3);
  }
  e->operations.remove_if([](Operation& op) { return op.done && !op.context; });
}

// Completion queues.

fi_ops_cq queueOps = [] {
  fi_ops_cq ops = {sizeof ops};
  ops.read = [](fid_cq* shown, void* entries, size_t room) -> ssize_t {
    Queue* q = as<Queue>(shown);
    Call call(q->domain);
    require(q->endpoint && q->endpoint->enabled && !q->endpoint->doomed, "a queue that is read has an enabled endpoint");
    advance(q->endpoint);
    size_t n = 0;
    bool failed = false;
    q->endpoint->operations.remove_if([&](Operation& op) {
      if (!op.done || op.delay || n == room) return false;
      if (op.outcome.err) return failed = true, false;
      static_cast<fi_cq_msg_entry*>(entries)[n++] = {op.context, 0, op.kind == Operation::receive ? op.outcome.len : 0};
      return true;
    });
    return n ? n : failed ? -FI_EAVAIL : -FI_EAGAIN;
  };
  ops.readerr = [](fid_cq* shown, fi_cq_err_entry* entry, uint64_t) -> ssize_t {
    Queue* q = as<Queue>(shown);
    Call call(q->domain);
    require(!entry->err_data_size || entry->err_data, "err_data_size is that of the caller's err_data");
    auto& all = q->endpoint->operations;
    for (auto op = all.begin(); op != all.end(); ++op) {
      if (!op->done || !op->outcome.err || !op->context) continue;
      *entry = {op->context};
      entry->err = op->outcome.err;
      all.erase(op);
      return 1;
    }
    return -FI_EAGAIN;
  };
  ops.strerror = [](fid_cq*, int, const void*, char*, size_t) { return "from the shim"; };
  return ops;
}();

fi_ops queueCommon = {
    sizeof(fi_ops),
    [](fid* f) {
      require(!as<Queue>(f)->endpoint, "a queue outlives its endpoint");
      return closeChild<Queue>(f);
    },
    nullptr,
    [](fid* f, int command, void* result) { return as<Queue>(f)->waits ? fi_control(&as<Queue>(f)->real->fid, command, result) : -FI_ENODATA; },
};

int openQueue(fid_domain* shown, fi_cq_attr* attr, fid_cq** made, void*) {
  Domain* d = as<Domain>(shown);
  Call call(d);
  require(attr->format == FI_CQ_FORMAT_MSG, "the shim has only FI_CQ_FORMAT_MSG");
  if (attr->wait_obj != FI_WAIT_NONE && !cxi()) return -FI_ENOSYS;
  fid_cq* under;
  if (int result = fi_cq_open(d->real, attr, &under, nullptr)) return result;
  d->children++;
  *made = &(new Queue{{{FI_CLASS_CQ, nullptr, &queueCommon}, &queueOps}, under, d, nullptr, attr->size, attr->wait_obj == FI_WAIT_FD})->shown;
  return 0;
}

int tryWait(fid_fabric* shown, fid** objects, int count) {
  Queue* q = as<Queue>(objects[0]);
  Call call(q->domain);
  require(count == 1 && q->waits, "fi_trywait is for a queue with a wait object");
  for (Operation& op : q->endpoint->operations) {
    if (!op.issued || op.done) return -FI_EAGAIN;
  }
  fid* under = &q->real->fid;
  return fi_trywait(as<Fabric>(shown)->real, &under, 1);
}

// Address vectors.

fi_ops vectorCommon = {sizeof(fi_ops), closeChild<Vector>};

fi_ops_av vectorOps = {
    sizeof(fi_ops_av),
    [](fid_av* shown, const void* name, size_t count, fi_addr_t* address, uint64_t flags, void*) {
      Vector* v = as<Vector>(shown);
      Call call(v->domain);
      int inserted = fi_av_insert(v->real, name, count, address, flags, nullptr);
      if (inserted > 0) v->known.insert(address, address + inserted);
      return inserted;
    },
};

int openVector(fid_domain* shown, fi_av_attr* attr, fid_av** made, void*) {
  Domain* d = as<Domain>(shown);
  Call call(d);
  fid_av* under;
  if (int result = fi_av_open(d->real, attr, &under, nullptr)) return result;
  d->children++;
  *made = &(new Vector{{{FI_CLASS_AV, nullptr, &vectorCommon}, &vectorOps}, under, d})->shown;
  return 0;
}

// Endpoints.

fi_ops endpointCommon = {
    sizeof(fi_ops),
    [](fid* f) {
      Endpoint* e = as<Endpoint>(f);
      for (Region* r : e->domain->regions) {
        require(r->endpoint != e || !(e->domain->mode & FI_MR_ENDPOINT), "FI_MR_ENDPOINT: regions are closed before their endpoint");
        r->endpoint = nullptr;
      }
      if (e->queue) e->queue->endpoint = nullptr;
      return closeChild<Endpoint>(f);
    },
    [](fid* f, fid* to, uint64_t flags) {
      Endpoint* e = as<Endpoint>(f);
      require(!e->enabled, "an endpoint is bound before it is enabled");
      if (to->fclass == FI_CLASS_AV) return fi_ep_bind(e->real, &(e->vector = as<Vector>(to))->real->fid, flags);
      (e->queue = as<Queue>(to))->endpoint = e;
      return fi_ep_bind(e->real, &e->queue->real->fid, flags);
    },
    [](fid* f, int command, void*) {
      Endpoint* e = as<Endpoint>(f);
      require(command == FI_ENABLE && e->queue && e->vector, "an endpoint that is enabled has a queue and an address vector");
      e->enabled = true;
      return fi_enable(e->real);
    },
};

fi_ops_ep endpointOps = {
    sizeof(fi_ops_ep),
    [](fid* f, void* context) -> ssize_t {
      Endpoint* e = as<Endpoint>(f);
      Call call(e->domain);
      for (Operation& op : e->operations) {
        if (op.context != context) continue;
        op.cancelled = true;
        if (op.issued) return op.done ? 0 : fi_cancel(&e->real->fid, &op);
        op.issued = op.done = true, op.outcome.err = FI_ECANCELED;
      }
      return 0;
    },
};

fi_ops_cm nameOps = {
    sizeof(fi_ops_cm),
    nullptr,
    [](fid* f, void* name, size_t* bytes) {
      require(as<Endpoint>(f)->enabled, "an endpoint has an address once it is enabled");
      return fi_getname(&as<Endpoint>(f)->real->fid, name, bytes);
    },
};

int openEndpoint(fid_domain* shown, fi_info*, fid_ep** made, void*) {
  Domain* d = as<Domain>(shown);
  Call call(d);
  fid_ep* under;
  if (int result = fi_endpoint(d->real, underneath(), &under, nullptr)) return result;
  d->children++;
  *made = &(new Endpoint{{{FI_CLASS_EP, nullptr, &endpointCommon}, &endpointOps, &nameOps, &messageOps, &transferOps}, under, d})->shown;
  return 0;
}

// Domains and fabrics.

fi_ops domainCommon = {
    sizeof(fi_ops),
    [](fid* f) {
      Domain* d = as<Domain>(f);
      require(!d->children, "a domain outlives what was made in it");
      fi_close(&d->real->fid);
      d->fabric->children--;
      delete d;
      return 0;
    },
};
fi_ops_domain domainOps = {sizeof(fi_ops_domain), openVector, openQueue, openEndpoint};
fi_ops_mr registerOps = {sizeof(fi_ops_mr), nullptr, nullptr, registerRegion};

int openDomain(fid_fabric* shown, fi_info* info, fid_domain** made, void*) {
  Fabric* f = as<Fabric>(shown);
  if (cxi() && !getenv("SLINGSHOT_VNIS")) return -FI_ENOSYS;
  fid_domain* under;
  if (int result = fi_domain(f->real, underneath(), &under, nullptr)) return result;
  f->children++;
  *made = &(new Domain{{{FI_CLASS_DOMAIN, nullptr, &domainCommon}, &domainOps, &registerOps}, under, f,
                       info->domain_attr->mr_mode, 0, (info->caps & FI_HMEM) != 0})->shown;
  return 0;
}

fi_ops fabricCommon = {
    sizeof(fi_ops),
    [](fid* shown) {
      Fabric* f = as<Fabric>(shown);
      require(!f->children, "a fabric outlives its domains");
      fi_close(&f->real->fid);
      delete f;
      return 0;
    },
};
fi_ops_fabric fabricOps = {sizeof(fi_ops_fabric), openDomain, nullptr, nullptr, nullptr, tryWait};

void rename(char** name, const std::string& to) {
  free(*name);
  *name = strdup(to.c_str());
}

}  // namespace

uint32_t fi_version() { return REAL(fi_version)(); }
const char* fi_strerror(int code) { return REAL(fi_strerror)(code); }
fi_info* fi_dupinfo(const fi_info* info) { return REAL(fi_dupinfo)(info); }
void fi_freeinfo(fi_info* info) { REAL(fi_freeinfo)(info); }

int fi_getinfo(uint32_t version, const char*, const char*, uint64_t, const fi_info* hints, fi_info** list) {
  signal(SIGSEGV, [](int) { require(false, "a program puts back the signal handlers that a provider replaces, as psm does"); });
  if (version > fi_version()) return -FI_ENOSYS;
  std::string name = cxi() ? "cxi" : "efa";
  int offered = hints->domain_attr->mr_mode;
  int mode = FI_MR_LOCAL | FI_MR_ALLOCATED | (hints->caps & FI_HMEM ? FI_MR_HMEM : 0) |
             (cxi() ? FI_MR_ENDPOINT | (offered & FI_MR_PROV_KEY) : FI_MR_VIRT_ADDR | FI_MR_PROV_KEY);
  const char* asked = hints->fabric_attr->prov_name;
  if ((asked && name != asked) || mode & ~offered || !(hints->mode & FI_CONTEXT2) || hints->ep_attr->type != FI_EP_RDM ||
      hints->tx_attr->msg_order || hints->rx_attr->msg_order || hints->domain_attr->data_progress == FI_PROGRESS_AUTO) {
    return -FI_ENODATA;
  }
  for (int i = cxi() ? 2 : 0; i < 4; i++) {
    int adapter = i % 2;
    fi_info* info = *list = fi_dupinfo(underneath());
    info->caps = hints->caps;
    info->mode = FI_CONTEXT2;
    info->tx_attr->inject_size = injectSize();
    info->tx_attr->msg_order = info->rx_attr->msg_order = 0;
    info->domain_attr->mr_mode = mode;
    info->domain_attr->mr_key_size = mode & FI_MR_PROV_KEY ? 8 : 4;
    rename(&info->domain_attr->name, name + std::to_string(adapter));
    rename(&info->fabric_attr->prov_name, name);
    rename(&info->fabric_attr->name, i < 2 ? "efa-direct" : name);
    if (setting("GOGEX_OFI_LINK_LOCAL", "") == info->domain_attr->name) {
      sockaddr_in6 address = {AF_INET6, 0, 0, {{{0xfe, 0x80}}}};
      info->addr_format = FI_SOCKADDR_IN6, info->src_addrlen = sizeof address;
      info->src_addr = memcpy(realloc(info->src_addr, sizeof address), &address, sizeof address);
    }
    list = &info->next;
  }
  return 0;
}

int fi_fabric(fi_fabric_attr* attr, fid_fabric** made, void*) {
  require(strcmp(attr->name, "efa-direct"), "efa-direct is not for messages over the MTU, or for RMA from unknown peers");
  fid_fabric* under;
  if (int result = REAL(fi_fabric)(underneath()->fabric_attr, &under, nullptr)) return result;
  *made = &(new Fabric{{{FI_CLASS_FABRIC, nullptr, &fabricCommon}, &fabricOps}, under})->shown;
  return 0;
}
