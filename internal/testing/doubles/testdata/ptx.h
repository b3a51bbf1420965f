// Interprets a little PTX, so that a program's own kernel runs on the double of CUDA: one entry, with integer
// instructions, no labels, and perhaps a predicated ret.
#pragma once

#include <sstream>

#include "core.h"

namespace ptx __attribute__((visibility("hidden"))) {

using Words = std::vector<std::string>;
using Values = std::map<std::string, uint64_t>;  // of parameters and registers

struct Program {
  Values parameters;
  std::vector<Words> statements;
};

inline std::vector<Words> split(std::string text, char separator) {
  for (char &c : text)
    if (c != separator && strchr(",[]", c)) c = ' ';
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

// Returns the size that an opcode or a type ends in.
inline size_t bytes_of(const std::string &word) { return word.substr(word.size() - 2) == "64" ? 8 : 4; }

inline Program parse(const std::string &text, void **parameters) {
  auto between = [&](char open, char close) {
    size_t start = text.find(open, text.find(".entry")) + 1;
    return text.substr(start, text.find(close, start) - start);
  };
  Program program{{}, split(between('{', '}'), ';')};
  for (auto &words : split(between('(', ')'), ','))
    memcpy(&program.parameters[words[2]], *parameters++, bytes_of(words[1]));
  return program;
}

// Runs one thread. It returns false, with a violation, if a device would fault or an instruction is unknown.
inline bool run(const Program &program, Values values) {
  for (Words w : program.statements) {
    if (w[0][0] == '@') {
      if (!values[w[0].substr(1)]) continue;
      w.erase(w.begin());
    }
    const std::string &op = w[0];
    auto is = [&](const char *prefix) { return op.rfind(prefix, 0) == 0; };
    auto in = [&](int i) -> uint64_t { return isdigit(w[i][0]) ? std::stoull(w[i], nullptr, 0) : values[w[i]]; };
    if (is(".reg")) continue;
    if (is("ret")) break;
    uint64_t result = 0;
    if (bool load = is("ld.global.u"); load || is("st.global.u")) {
      auto range = core::device_range(in(load ? 2 : 1), bytes_of(op));
      if (!range || !range.check_usable()) return false;
      if (!load) {
        memcpy(range.data, &(result = in(2)), range.bytes);
        continue;
      }
      memcpy(&result, range.data, range.bytes);
    } else if (is("ld.param.u") || is("mov.u") || is("cvta.to.global.")) {
      result = in(2);
    } else if (is("add.u")) {
      result = in(2) + in(3);
    } else if (is("mul.lo.u")) {
      result = in(2) * in(3);
    } else if (is("mad.lo.u") || is("mad.wide.u32")) {
      result = in(2) * in(3) + in(4);
    } else if (is("setp.ge.u")) {
      result = in(2) >= in(3);
    } else {
      return core::violation("the double does not interpret %s", op.c_str()), false;
    }
    values[w[1]] = bytes_of(op) == 8 || is("mad.wide") ? result : uint32_t(result);
  }
  return true;
}

inline void launch(const core::StreamPtr &s, Program program, unsigned blocks, unsigned threads) {
  core::enqueue_kernel(s, [=] {
    Values values = program.parameters;
    values["%ntid.x"] = threads, values["%nctaid.x"] = blocks;
    for (uint64_t i = 0; i < uint64_t(blocks) * threads; i++) {
      values["%ctaid.x"] = i / threads, values["%tid.x"] = i % threads;
      if (!run(program, values)) break;
    }
    return true;
  });
}

}  // namespace ptx
