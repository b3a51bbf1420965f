// Interprets a little SPIR-V, so that a program's own kernel runs on the double of Level Zero: unsigned integers in
// global memory, branches without OpPhi, and the global id and size.
#pragma once

#include <array>

#include "core.h"

namespace spirv __attribute__((visibility("hidden"))) {

using Triple = std::array<uint64_t, 3>;  // a scalar is the first

enum Op {
  EntryPoint = 15, TypeInt = 21, TypePointer = 32, TypeFunction = 33, Constant = 43, Function = 54,
  FunctionParameter = 55, FunctionCall = 57, Load = 61, Store = 62, InBoundsPtrAccessChain = 70, Decorate = 71,
  CompositeExtract = 81, UConvert = 113, IAdd = 128, IMul = 132, ULessThan = 176, Label = 248, Branch = 249,
  BranchConditional = 250, Return = 253,
};
constexpr uint32_t decoration_built_in = 11, global_invocation_id = 28, global_size = 31;

class Kernel {
 public:
  Kernel(std::vector<uint32_t> module, const std::string &name) : words(std::move(module)) {
    for (auto w = words.data() + 5; w < words.data() + words.size(); w += *w >> 16) {
      uint32_t op = *w & 0xffff;
      if (op == EntryPoint && name == (const char *)&w[3]) entry = w[2];
      if ((op >= TypeInt && op <= TypeFunction) || op == Label) defined[w[1]] = w;
      if (op == Function) defined[w[2]] = w;
      if (op == Constant) constants[w[2]] = {w[3] | (*w >> 16 > 4 ? uint64_t(w[4]) << 32 : 0)};
      if (op == Decorate && w[2] == decoration_built_in) built_ins[w[1]] = w[3];
    }
  }

  size_t parameters() const { return (*signature() >> 16) - 3; }
  size_t parameter_bytes(size_t i) const { return i < parameters() ? bytes_of(signature()[3 + i]) : 0; }

  void run(Triple size, const std::vector<uint64_t> &args) const {
    for (uint64_t i = 0; i < size[0] * size[1] * size[2]; i++)
      if (!call(entry, args, {i % size[0], i / size[0] % size[1], i / size[0] / size[1]}, size)) return;
  }

 private:
  std::vector<uint32_t> words;
  uint32_t entry = 0;
  std::map<uint32_t, const uint32_t *> defined;  // types, labels and functions
  std::map<uint32_t, uint32_t> built_ins;
  std::map<uint32_t, Triple> constants;

  const uint32_t *signature() const { return defined.at(defined.at(entry)[4]); }

  // It is 8 for all but an integer.
  size_t bytes_of(uint32_t type) const {
    auto found = defined.find(type);
    return found != defined.end() && (*found->second & 0xffff) == TypeInt ? found->second[2] / 8 : 8;
  }

  // Runs one thread. It returns false, with a violation, if a device would fault or an instruction is unknown.
  bool call(uint32_t function, const std::vector<uint64_t> &args, Triple id, Triple size) const {
    auto values = constants;
    std::map<uint32_t, uint32_t> types;
    auto argument = args.begin();
    for (auto w = defined.at(function);; w += *w >> 16) {
      auto in = [&](int i) { return values[w[i]][0]; };
      auto give = [&](uint64_t v) { types[w[2]] = w[1], values[w[2]] = {v & ~uint64_t(0) >> (64 - 8 * bytes_of(w[1]))}; };
      auto element = [&](uint32_t pointer) { return bytes_of(defined.at(types.at(pointer))[3]); };
      switch (uint32_t op = *w & 0xffff) {
        case Function: case Label: break;
        case FunctionParameter: give(*argument++); break;
        case CompositeExtract: give(values[w[3]].at(w[4])); break;
        case UConvert: give(in(3)); break;
        case IAdd: give(in(3) + in(4)); break;
        case IMul: give(in(3) * in(4)); break;
        case ULessThan: give(in(3) < in(4)); break;
        case InBoundsPtrAccessChain: give(in(3) + in(4) * element(w[3])); break;
        case Branch: w = defined.at(w[1]); break;
        case BranchConditional: w = defined.at(in(1) ? w[2] : w[3]); break;
        case Return: return true;
        case FunctionCall: {
          std::vector<uint64_t> passed;
          for (uint32_t i = 4; i < *w >> 16; i++) passed.push_back(in(i));
          if (!call(w[3], passed, id, size)) return false;
          break;
        }
        case Load: case Store: {
          uint32_t pointer = w[op == Load ? 3 : 1];
          if (auto found = built_ins.find(pointer); found != built_ins.end()) {
            if (found->second != global_invocation_id && found->second != global_size)
              return core::violation("the double does not have built-in %u", found->second), false;
            values[w[2]] = found->second == global_size ? size : id;
            break;
          }
          auto range = core::device_range(values[pointer][0], element(pointer));
          if (!range || !range.check_usable()) return false;
          uint64_t value = op == Store ? in(2) : 0;
          if (op == Store) memcpy(range.data, &value, range.bytes);
          else memcpy(&value, range.data, range.bytes), give(value);
          break;
        }
        default: return core::violation("the double does not interpret opcode %u", op), false;
      }
    }
  }
};

}  // namespace spirv
