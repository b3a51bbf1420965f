// What the doubles of all vendors' drivers share. A double translates its vendor's calls into these:
//
//   extern "C" int vendorCopyAsync(void *dst, void *src, size_t n, void *handle) {
//     core::Call call(__func__);                       // first, in every entry point: takes the one lock
//     auto stream = core::find<core::Stream>(handle);  // null, and a violation, if it is not a live stream
//     if (!stream) return INVALID_HANDLE;
//     auto to = core::device_range(dst, n), from = core::locate(src, n);
//     if (!to || !from) return INVALID_VALUE;
//     core::copy_async(stream, to, from);
//     return SUCCESS;
//   }
//
// core_state.h    the lock, violations, and handles of objects that the audit counts
// core_memory.h   device and pinned memory, and IPC
// core_turn.h     which process runs kernels on a device
// core_stream.h   streams, hardware queues, events, holds and copies
// core_kernels.h  our kernels, if the recipe asks for them
// core_fibers.h   the threads of a kernel that waits
//
// All core functions, and all work given to them, run under the lock; those that wait release it meanwhile. The current
// device or context is the double's own thread_local. A double's globals must have no destructors, as work may run
// while the process exits: write `auto &table = *new std::map<...>`.
#pragma once

#include "core_memory.h"
#include "core_state.h"
#include "core_stream.h"
#ifdef DOUBLE_KERNELS
#include "core_fibers.h"
#include "core_kernels.h"
#endif
