#!/usr/bin/env bash
# Compiles probe.cl to SPIR-V, and probe.hip to PTX.
set -euo pipefail
cd "$(dirname "$0")"

clang-15 -O2 -fno-ident -x cl -cl-std=CL1.2 -target spir64 -emit-llvm -c -o - - <probe.cl |
	llvm-spirv-15 --spirv-max-version=1.0 -o probe.spv -
clang-15 -O2 -fno-ident -x cuda --cuda-device-only --cuda-path=/nonexistent -nocudainc -nocudalib --cuda-gpu-arch=sm_70 \
	-Xclang -target-feature -Xclang +ptx60 -fno-verbose-asm -include __clang_cuda_builtin_vars.h \
	'-D__global__=__attribute__((global))' -S -o probe.ptx - <probe.hip
