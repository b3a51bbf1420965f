// Interprets a little PTX, so that a program's own kernel runs on the double of CUDA: scalar integers and floats in global
// memory, predicates and branches. The threads run one after another, so there is no shared memory or barrier. A thread
// may spin on a volatile, relaxed or acquire load, and other work goes on meanwhile.
#pragma once

#include <cmath>
#include <optional>
#include <sstream>

#include "gpu.h"

namespace ptx __attribute__((visibility("hidden"))) {

using Words = std::vector<std::string>;
using Values = std::map<std::string, uint64_t>;  // of registers

struct Program {
  std::string parameters;  // the bytes of them all
  Values offsets;          // in those, by name
  std::vector<Words> statements;
  std::map<std::string, size_t> labels;
};

inline std::vector<Words> split(std::string text, char separator, const char *blanks = ",[]") {
  for (char &c : text)
    if (c != separator && strchr(blanks, c)) c = ' ';
  std::vector<Words> parts;
  std::istringstream all(text);
  for (std::string part; getline(all, part, separator);) {
    std::istringstream in(part);
    Words words;
    for (std::string word; in >> word;) words.push_back(word);
    if (!words.empty()) parts.push_back(words);
  }
  return parts;
}

// A Type is a word such as u32. It has no bits if the word is not one.
struct Type {
  char sort = 0;
  int bits = 0;

  explicit Type(const std::string &word) {
    if (word == "pred") sort = 'b', bits = 1;
    if (word.size() > 1 && strchr("bsuf", word[0]) && isdigit(word[1])) sort = word[0], bits = atoi(&word[1]);
  }
  // Extends a value to 64 bits.
  uint64_t fit(uint64_t v) const { return v <<= 64 - bits, sort == 's' ? int64_t(v) >> (64 - bits) : v >> (64 - bits); }
  // Every value of every type is a long double.
  long double number(uint64_t v) const {
    if (sort != 'f') return sort == 's' ? (long double)int64_t(v) : (long double)v;
    return bits == 32 ? __builtin_bit_cast(float, uint32_t(v)) : __builtin_bit_cast(double, v);
  }
  uint64_t encode(long double n) const {
    if (sort != 'f') return n < 0 ? int64_t(n) : uint64_t(n);
    return bits == 32 ? __builtin_bit_cast(uint32_t, float(n)) : __builtin_bit_cast(uint64_t, double(n));
  }
};

inline Program parse(std::string text, const std::string &name, void **parameters) {
  for (size_t at; (at = text.find("//")) != std::string::npos;) text.erase(at, text.find('\n', at) - at);
  auto between = [&](char open, char close) {
    size_t start = text.find(open, text.find(".entry " + name + "(")) + 1;
    return text.substr(start, text.find(close, start) - start);
  };
  Program program;
  for (auto &words : split(between('(', ')'), ',')) {
    size_t bytes = isdigit(words.back()[0]) ? std::stoul(words.back()) : 0;  // the length of an array
    if (bytes) words.pop_back();
    for (auto &word : words)
      if (Type type(word.substr(1)); word[0] == '.' && type.bits) bytes = std::max<size_t>(bytes, 1) * type.bits / 8;
    program.offsets[words.back()] = program.parameters.size();
    program.parameters.append((const char *)*parameters++, bytes);
  }
  for (auto &words : split(between('{', '}'), ';')) {
    for (; !words.empty() && words[0].back() == ':'; words.erase(words.begin()))
      program.labels[words[0].substr(0, words[0].size() - 1)] = program.statements.size();
    if (!words.empty() && words[0][0] != '.') program.statements.push_back(words);
  }
  return program;
}

// Returns the result of an instruction that touches no memory. op is the parts of its name, and t its sources' type.
inline std::optional<uint64_t> compute(const Words &op, Type t, uint64_t a, uint64_t b, uint64_t c) {
  const std::string &name = op[0], &how = op[1];
  long double x = t.number(a), y = t.number(b);
  if (name == "mov" || name == "cvta") return a;
  if (name == "selp") return c & 1 ? a : b;
  if (name == "min" || name == "max") return (x < y) == (name == "min") ? a : b;
  if (name == "setp" && op.size() == 3) {
    if (how == "eq" || how == "ne") return (x == y) == (how == "eq");
    if (how == "lt" || how == "ge") return how == "lt" ? x < y : x >= y;
    if (how == "gt" || how == "le") return how == "gt" ? x > y : x <= y;
  }
  if (name == "cvt") {
    Type to(op[op.size() - 2]);
    if (t.sort != 'f' && to.sort != 'f') return a;
    if (to.bits >= 32 && t.bits >= 32 && (op.size() == 3 || how == (to.sort == 'f' ? "rn" : "rzi"))) return to.encode(x);
    return {};
  }
  if (t.sort == 'f') {
    if (t.bits < 32 || (op.size() > 2 && how != "rn")) return {};
    if (name == "add") return t.encode(double(x) + double(y));
    if (name == "sub") return t.encode(double(x) - double(y));
    if (name == "mul") return t.encode(double(x) * double(y));
    if (name == "div") return t.encode(double(x) / double(y));
    if (name == "fma") return t.encode(t.bits == 32 ? fmaf(x, y, t.number(c)) : fma(double(x), double(y), double(t.number(c))));
    return {};
  }
  if ((name == "mul" || name == "mad") && how != "hi") return a * b + c;
  if (op.size() > 2) return {};
  if (name == "add") return a + b;
  if (name == "sub") return a - b;
  if (name == "and") return a & b;
  if (name == "or") return a | b;
  if (name == "xor") return a ^ b;
  if (name == "not") return ~a;
  if (name == "shl") return b < 64 ? a << b : 0;
  if (name == "shr") return t.sort == 's' ? int64_t(a) >> std::min<uint64_t>(b, 63) : b < 64 ? a >> b : 0;
  if (name == "div" && b) return t.sort == 's' ? int64_t(a) / int64_t(b) : a / b;
  if (name == "rem" && b) return t.sort == 's' ? int64_t(a) % int64_t(b) : a % b;
  return {};
}

enum class Outcome { ended, spinning, faulted };

struct Thread {
  Values values;
  size_t next = 0;  // statement

  uint64_t operand(const std::string &word) {
    if (word.size() > 2 && word[0] == '0' && strchr("fFdD", word[1])) return std::stoull(word.substr(2), nullptr, 16);
    return isdigit(word[0]) || word[0] == '-' ? std::stoull(word, nullptr, 0) : values[word];
  }

  // It gives a violation if a device would fault or an instruction is unknown.
  Outcome run(const Program &program) {
    bool polled = false;
    while (next < program.statements.size()) {
      Words w = program.statements[next++];
      if (w[0][0] == '@') {
        bool negated = w[0][1] == '!';
        if (bool(values[w[0].substr(1 + negated)] & 1) == negated) continue;
        w.erase(w.begin());
      }
      Words op = split(w[0], ';', ".")[0];
      auto has = [&](const char *part) { return std::count(op.begin(), op.end(), part) > 0; };
      Type t(op.back());
      if (op[0] == "ret" || op[0] == "exit") break;
      if (op[0] == "membar" || op[0] == "fence") continue;  // every access is ordered
      if (op[0] == "bra") {
        bool loops = program.labels.at(w[1]) < next;
        next = program.labels.at(w[1]);
        if (loops && polled) return Outcome::spinning;
        continue;
      }
      std::optional<uint64_t> result;
      if (!t.bits || t.bits > 64 || w.size() < 3 || has("v2") || has("v4") || has("shared") || has("local")) {
      } else if (bool load = op[0] == "ld"; load || op[0] == "st") {
        Words place = split(w[load ? 2 : 1], ';', "+")[0];
        uint64_t address = operand(place[0]) + (place.size() > 1 ? operand(place[1]) : 0), value = load ? 0 : operand(w[2]);
        if (has("param")) {
          program.parameters.copy((char *)&value, t.bits / 8, address);
        } else if (!access(address, t.bits / 8, load, value)) {
          return Outcome::faulted;
        }
        polled |= load && (has("volatile") || has("relaxed") || has("acquire"));
        if (!load) continue;
        result = t.fit(value);
      } else {
        auto in = [&](size_t i) { return i < w.size() ? operand(w[i]) : 0; };
        result = compute(op, t, t.fit(in(2)), t.fit(in(3)), has("wide") ? in(4) : t.fit(in(4)));
      }
      if (!result) return core::violation("the double does not interpret %s", w[0].c_str()), Outcome::faulted;
      values[w[1]] = op[0] == "cvt" ? Type(op[op.size() - 2]).fit(*result) : *result;
    }
    return Outcome::ended;
  }

  static bool access(uint64_t address, size_t bytes, bool load, uint64_t &value) {
    if (address % bytes) return core::violation("a kernel's access at %#lx is misaligned", address), false;
    auto range = core::device_range(address, bytes);
    if (!range || !range.check_usable()) return false;
    load ? memcpy(&value, range.data, bytes) : memcpy(range.data, &value, bytes);
    return std::atomic_thread_fence(std::memory_order_seq_cst), true;
  }
};

inline void launch(const core::StreamPtr &s, Program program, gpu::Shape shape) {
  core::enqueue_kernel(s, [=, index = uint64_t(0), thread = std::optional<Thread>()]() mutable {
    for (; index < shape.all_threads(); index++, thread.reset()) {
      if (!thread) {
        const std::string names[] = {"%tid.", "%ctaid.", "%ntid.", "%nctaid."};
        auto place = shape.place(index);
        thread = Thread{program.offsets};
        for (size_t i = 0; i < place.size(); i++) thread->values[names[i / 3] + "xyz"[i % 3]] = place[i];
      }
      if (Outcome outcome = thread->run(program); outcome != Outcome::ended) return outcome == Outcome::faulted;
    }
    return true;
  });
}

}  // namespace ptx
