// The capture of streams into graphs, their replay, and the calls that are illegal meanwhile.
#pragma once

#include <utility>

#include "gpu_context.h"

// Opens an entry point that enqueues on a stream, or adds to its capture.
#define GPU_STREAM_CALL(stream) \
  GPU_CALL();                   \
  if (Result refusal = gpu::check_stream(stream)) return refusal

namespace gpu __attribute__((visibility("hidden"))) {

// Both vendors number these alike.
enum CaptureMode { global_mode, thread_local_mode, relaxed_mode };
enum CaptureStatus { not_capturing, capture_is_active, capture_is_invalid };
constexpr Result illegal_state = Result(401), capture_unsupported = Result(900), capture_invalidated = Result(901),
                 capture_merge = Result(902), capture_unmatched = Result(903), capture_unjoined = Result(904),
                 capture_isolation = Result(905), capture_implicit = Result(906), captured_event = Result(907),
                 capture_wrong_thread = Result(908);

using NodeSet = std::set<size_t>;

struct Node {
  core::Work work;  // never run, but copied for each replay
  NodeSet after;    // earlier nodes
};

// Its destructor is the program's, which a thread of the driver calls some time after the last reference has gone.
struct UserObject : core::Object {
  void (*destroy)(void *), *argument;
  ~UserObject() {
    core::spawn([destroy = destroy, argument = argument] { destroy(argument); });
  }
};

// What a capture, its graph, that one's executables and their launches share.
struct Nodes : std::vector<Node> {
  std::vector<std::shared_ptr<UserObject>> objects;
};

struct Graph : core::Object {
  std::shared_ptr<const Nodes> nodes;
};

struct Capture {
  int mode;
  void *graph;  // its handle, which is also the capture's id
  std::thread::id thread;
  core::StreamPtr origin;
  std::map<core::StreamPtr, NodeSet> ends;  // of each stream that takes part: what its next node follows
  Nodes nodes;
  bool invalid = false, ended = false;

  Result spoil(Result result, const char *rule) { return invalid = true, broken(result, rule); }

  void include(const core::StreamPtr &s, const NodeSet &after) {
    NodeSet &end = ends[s];
    end.insert(after.begin(), after.end());
    s->divert = [this, &end](core::Work work) {
      nodes.push_back({std::move(work), std::exchange(end, {nodes.size()})});
    };
  }

  // Reports whether every node leads to the origin's end.
  bool joined() {
    NodeSet reached = ends[origin];
    for (size_t i = nodes.size(); i-- > 0;) {
      if (!reached.count(i)) return false;
      reached.insert(nodes[i].after.begin(), nodes[i].after.end());
    }
    return true;
  }
};
using CapturePtr = std::shared_ptr<Capture>;

struct Event : core::Event {
  CapturePtr capture;  // in which it was last recorded
  NodeSet nodes;
};

struct Executable : core::Object {
  std::shared_ptr<const Nodes> nodes;
  core::Mark last_launch;
};

inline auto &captures = *new std::set<CapturePtr>;  // that have not ended
inline thread_local int capture_mode = global_mode;

inline CapturePtr capture_of(const core::StreamPtr &s) {
  for (auto &c : captures)
    if (c->ends.count(s)) return c;
  return nullptr;
}

inline CapturePtr capture_of(void *stream) { return capture_of(core::lookup<core::Stream>(stream)); }

// Returns a capture with a stream for which the default stream would wait.
inline CapturePtr blocking_capture() {
  for (auto &c : captures)
    for (auto &[s, end] : c->ends)
      if (s->owner == current && !(s->flags & non_blocking)) return c;
  return nullptr;
}

inline Result check_stream(void *stream) {
  if (auto c = stream ? nullptr : blocking_capture())
    return c->spoil(capture_implicit, "the default stream is used while a blocking stream is capturing");
  auto c = capture_of(stream);
  return c && c->invalid ? capture_invalidated : code::ok;
}

// Is for a call on a stream that cannot become a node.
inline Result check_not_capturing(void *stream) {
  auto c = capture_of(stream);
  return c ? c->spoil(capture_unsupported, "the stream is capturing") : code::ok;
}

// Is for a call that a graph would not repeat. CUDA's documents call these potentially unsafe and give no list, so here
// they are all that allocate, free, wait or query.
inline Result check_safe() {
  Result result = code::ok;
  for (auto &c : captures) {
    bool forbids = c->thread == std::this_thread::get_id() ? c->mode != relaxed_mode
                                                           : c->mode == global_mode && capture_mode == global_mode;
    if (forbids && capture_mode != relaxed_mode)
      result = c->spoil(capture_unsupported, "the call is unsafe during a capture, and the thread is not relaxed");
  }
  return result;
}

// Is for a wait for the whole context, which no mode allows while it has a stream that is capturing.
inline Result check_no_capture() {
  Result result = code::ok;
  for (auto &c : captures)
    if (c->origin->owner == current) result = c->spoil(capture_unsupported, "a stream of the context is capturing");
  return result ? result : check_safe();
}

template <class Mode>
Result exchange_capture_mode(Mode *mode) {
  if (unsigned(*mode) > relaxed_mode) return broken(code::invalid_value, "no such mode of capture");
  return *mode = Mode(std::exchange(capture_mode, *mode)), code::ok;
}

inline Result begin_capture(void *stream, unsigned mode) {
  if (mode > relaxed_mode) return broken(code::invalid_value, "no such mode of capture");
  if (!stream) return broken(capture_unsupported, "the default stream cannot capture");
  auto s = own<core::Stream>(stream);
  if (!s) return code::invalid_handle;
  if (capture_of(s)) return broken(illegal_state, "the stream is capturing already");
  auto c = std::make_shared<Capture>();
  c->mode = mode, c->thread = std::this_thread::get_id(), c->origin = s;
  c->graph = core::add(nullptr, std::make_shared<Graph>());  // only programs make graphs, so none is audited
  c->include(s, {});
  return captures.insert(c), code::ok;
}

// Ends the capture, and with it the graph unless the caller has taken the nodes.
inline void finish(CapturePtr c) {
  if (!core::lookup<Graph>(c->graph)->nodes) core::remove<Graph>(c->graph), c->nodes.objects.clear();
  for (auto &[s, end] : c->ends) s->divert = nullptr;
  c->ended = true;
  captures.erase(c);
}

template <class Handle>
Result end_capture(void *stream, Handle *handle) {
  *handle = nullptr;
  auto s = own<core::Stream>(stream);
  if (!s) return code::invalid_handle;
  auto c = capture_of(s);
  if (!c) return current->failure ? current->failure : broken(illegal_state, "the stream is not capturing");
  if (s != c->origin) return c->spoil(capture_unmatched, "the capture began on another stream");
  if (c->mode != relaxed_mode && c->thread != std::this_thread::get_id())
    return c->spoil(capture_wrong_thread, "the capture began on another thread");
  Result result = current->failure ? current->failure : c->invalid ? capture_invalidated : code::ok;
  if (!result && !c->joined()) result = broken(capture_unjoined, "a stream that the capture forked has not joined it again");
  if (!result) core::lookup<Graph>(*handle = (Handle)c->graph)->nodes = std::make_shared<Nodes>(std::move(c->nodes));
  return finish(c), result;
}

template <class Status>
Result capture_status(void *stream, Status *status) {
  if (!stream && blocking_capture()) return capture_implicit;
  if (stream && !own<core::Stream>(stream)) return code::invalid_handle;
  auto c = capture_of(stream);
  return *status = Status(!c ? not_capturing : c->invalid ? capture_is_invalid : capture_is_active), code::ok;
}

template <class Status, class Id, class Handle>
Result capture_info(void *stream, Status *status, Id *id, Handle *graph, bool wants_nodes) {
  if (wants_nodes) return broken(code::invalid_value, "the double has no handles for nodes");
  if (Result refusal = capture_status(stream, status)) return refusal;
  bool active = *status == Status(capture_is_active);
  if (id && active) *id = (uintptr_t)capture_of(stream)->graph;
  if (graph && active) *graph = (Handle)capture_of(stream)->graph;
  return code::ok;
}

constexpr unsigned no_destructor_sync = 1, move_reference = 1;

template <class Handle>
Result create_user_object(Handle *handle, void *argument, void (*destroy)(void *), unsigned references, unsigned flags) {
  if (!destroy || references != 1 || flags != no_destructor_sync)
    return broken(code::invalid_value, "the double takes a destructor, one reference and the only flag");
  auto object = std::make_shared<UserObject>();
  object->destroy = destroy, object->argument = argument;
  return *handle = core::add<Handle>("user object", object), code::ok;
}

inline Result retain_user_object(void *graph, void *handle, unsigned count, unsigned flags) {
  for (auto &c : captures) {
    if (c->graph != graph || count != 1 || flags != move_reference) continue;
    auto object = core::remove<UserObject>(handle);
    return object ? (c->nodes.objects.push_back(object), code::ok) : code::invalid_value;
  }
  return broken(code::invalid_value, "the double moves one reference, to a graph that is being captured");
}

// Makes a stream wait for an event, where one or both are in a capture.
inline Result wait_in_capture(const core::StreamPtr &s, const Event &e) {
  auto c = capture_of(s);
  if (!e.capture)
    return e.mark.stream ? c->spoil(capture_isolation, "a capture waits for an event from outside it") : code::ok;
  if (e.capture->ended) return (c ? c : e.capture)->spoil(captured_event, "the event is of a capture that has ended");
  if (c && c != e.capture) return c->invalid = true, e.capture->spoil(capture_merge, "two captures would merge");
  if (s == current->default_stream) return e.capture->spoil(capture_implicit, "the default stream cannot capture");
  return e.capture->include(s, e.nodes), code::ok;
}

// One launch of a graph. Of the nodes that may run it takes the last captured first, so that a missing edge shows.
class Replay {
 public:
  explicit Replay(std::shared_ptr<const Nodes> graph) : nodes(std::move(graph)), next(nodes->size()) {
    for (size_t i = 0; i < nodes->size(); i++) {
      auto &after = (*nodes)[i].after;
      awaited.push_back(after.size());
      for (size_t earlier : after) next[earlier].push_back(i);
      if (after.empty()) ready[i] = (*nodes)[i].work;
    }
  }

  bool operator()() {
    for (auto node = ready.begin(); node != ready.end();) {
      if (!node->second()) {
        ++node;
        continue;
      }
      for (size_t i : next[node->first])
        if (--awaited[i] == 0) ready[i] = (*nodes)[i].work;
      ready.erase(node);
      node = ready.begin();
    }
    return ready.empty();
  }

 private:
  std::shared_ptr<const Nodes> nodes;
  std::vector<std::vector<size_t>> next;
  std::vector<size_t> awaited;
  std::map<size_t, core::Work, std::greater<>> ready;
};

template <class Handle>
Result instantiate(Handle *handle, void *graph, unsigned long long flags) {
  auto g = core::find<Graph>(graph);
  if (!g || !g->nodes) return code::invalid_value;
  if (flags) return broken(code::invalid_value, "the flags are not 0");
  auto executable = adopt(std::make_shared<Executable>());
  executable->nodes = g->nodes;
  return *handle = core::add<Handle>("executable graph", executable), code::ok;
}

inline Result destroy_graph(void *graph) { return core::remove<Graph>(graph) ? current->failure : code::invalid_value; }

}  // namespace gpu
