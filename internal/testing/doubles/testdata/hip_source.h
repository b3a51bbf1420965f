// Compiles a program's own HIP source with g++, so that it runs on the double. The threads run one after another, so a
// kernel has no shared memory or barriers, and cannot wait. The library stays loaded until the process ends.
#pragma once

#include <dlfcn.h>
#include <elf.h>

#include <filesystem>
#include <fstream>
#include <regex>

#include "gpu.h"

namespace source __attribute__((visibility("hidden"))) {

// The library lists its kernels in an array of these, which ends with a null name.
struct Kernel {
  const char *name;
  const int *parameters;  // the size of each, or -1 for a pointer, and then 0
  void (*run)(const unsigned *place, void **arguments);
};

constexpr char prelude[] = R"(
#define __global__
#define __device__
typedef __SIZE_TYPE__ size_t;
static struct { unsigned x, y, z; } gogex_place[4];
#define threadIdx gogex_place[0]
#define blockIdx gogex_place[1]
#define blockDim gogex_place[2]
#define gridDim gogex_place[3]
template <class T> constexpr int gogex_size = sizeof(T);
template <class T> constexpr int gogex_size<T *> = -1;
template <auto f, class = decltype(f)> struct gogex_of;
template <auto f, class... A> struct gogex_of<f, void (*)(A...)> {
  static constexpr int parameters[] = {gogex_size<A>..., 0};
  struct call { call(A... a) { f(a...); } };  // whose braces order the arguments
  static void run(const unsigned *place, void **next) {
    __builtin_memcpy(gogex_place, place, sizeof gogex_place);
    call{*(A *)*next++...};
  }
};
#line 1 "kernels.hip"
)";

// Returns the library, or null with the compiler's log.
inline void *compile(const std::string &text, std::string &log) {
  std::string folder = std::filesystem::temp_directory_path() / "gogex-hip-XXXXXX";
  if (!mkdtemp(folder.data())) return log = "the double has no temporary folder", nullptr;
  {
    std::ofstream file(folder + "/source.cc");
    file << prelude << text << "\nstruct { const char *name; const int *p; void (*run)(const unsigned *, void **); } gogex_kernels[] = {";
    const std::regex declaration(R"(extern\s+"C"\s+__global__\s+void\s+(\w+))");
    for (std::sregex_iterator at(text.begin(), text.end(), declaration), end; at != end; ++at)
      file << at->format("{\"$1\", gogex_of<$1>::parameters, gogex_of<$1>::run},");
    file << "{}};\nextern \"C\" const void *gogex_list() { return gogex_kernels; }\n";
  }
  void *library = nullptr;
  if (FILE *out = popen(("cd '" + folder + "' && g++ -std=c++17 -shared -fPIC -fno-gnu-unique -o kernels.so source.cc 2>&1").c_str(), "r")) {
    for (int c; (c = fgetc(out)) != EOF;) log += char(c);
    if (pclose(out) == 0 && !(library = dlopen((folder + "/kernels.so").c_str(), RTLD_NOW))) log += dlerror();
  }
  std::filesystem::remove_all(folder);
  return library;
}

inline const Kernel *list(void *library) { return ((const Kernel *(*)())dlsym(library, "gogex_list"))(); }

inline const Kernel *find(void *library, const std::string &name) {
  for (auto k = list(library); k->name; k++)
    if (name == k->name) return k;
  return nullptr;
}

// Returns the kernels' parameters in MessagePack, as AMD's compiler describes them.
inline std::string metadata(void *library) {
  auto counted = [](char tag, size_t n) { return std::string{tag, char(n >> 8), char(n)}; };
  auto text = [&](const std::string &s) { return counted('\xda', s.size()) + s; };
  auto argument = [&](const char *kind, size_t bytes) {
    return "\x82" + text(".size") + counted('\xcd', bytes) + text(".value_kind") + text(kind);
  };
  std::string kernels;
  size_t count = 0;
  for (auto k = list(library); k->name; k++, count++) {
    std::string arguments;
    size_t n = 0;
    for (int bytes; (bytes = k->parameters[n]); n++) arguments += bytes < 0 ? argument("global_buffer", 8) : argument("by_value", bytes);
    kernels += "\x82" + text(".args") + counted('\xdc', n + 1) + arguments + argument("hidden_global_offset_x", 8) +
               text(".name") + text(k->name);
  }
  return "\x81" + text("amdhsa.kernels") + counted('\xdc', count) + kernels;
}

// The start of a code object. The metadata follows, and then the text that the double's other code objects are.
struct Object {
  Elf64_Ehdr file;
  void *library;
  Elf64_Phdr segment;
  Elf64_Nhdr note;
  char owner[8];
} __attribute__((packed));

inline std::string make_object(void *library, const std::string &text) {
  std::string described = metadata(library);
  Object o{{{ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT}, ET_DYN, EM_AMDGPU, EV_CURRENT},
           library, {PT_NOTE}, {sizeof "AMDGPU", Elf64_Word(described.size()), 32}, "AMDGPU"};
  o.file.e_phoff = offsetof(Object, segment), o.file.e_phentsize = sizeof o.segment, o.file.e_phnum = 1;
  o.segment.p_offset = offsetof(Object, note), o.segment.p_filesz = sizeof o.note + sizeof o.owner + described.size();
  return std::string((const char *)&o, sizeof o) + described + text;
}

// Returns the library of such an object, and moves image to its text. For any other it returns null.
inline void *open_object(const void *&image) {
  if (strncmp((const char *)image, ELFMAG, SELFMAG) != 0) return nullptr;
  auto o = (const Object *)image;
  image = (const char *)(o + 1) + o->note.n_descsz;
  return o->library;
}

inline Result launch(const Kernel &kernel, gpu::Shape shape, void *stream, void **parameters) {
  auto s = gpu::stream_for(stream);
  if (!s) return code::invalid_handle;
  std::vector<std::vector<char>> values;
  for (auto bytes = kernel.parameters; *bytes; bytes++, parameters++)
    values.emplace_back((char *)*parameters, (char *)*parameters + (*bytes < 0 ? sizeof(void *) : *bytes));
  core::enqueue_kernel(s, [=] {
    auto copies = values;
    std::vector<void *> arguments;
    for (auto &value : copies) {
      // A pointer that is in no allocation stays one that faults.
      if (char **pointer = (char **)value.data(); kernel.parameters[arguments.size()] < 0) {
        auto range = core::locate(*pointer, 0);
        if (!range.check_usable()) return true;
        *pointer = range.data;
      }
      arguments.push_back(value.data());
    }
    for (uint64_t i = 0; i < shape.all_threads(); i++) kernel.run(shape.place(i).data(), arguments.data());
    return true;
  });
  return code::ok;
}

}  // namespace source
