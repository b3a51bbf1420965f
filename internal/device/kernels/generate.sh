#!/usr/bin/env bash
# Compiles kernels.h to PTX and SPIR-V. The compiler reads its standard input and is kept from any CUDA toolkit, so that
# the output is the same in every folder and on every machine.
set -euo pipefail
cd "$(dirname "$0")"

flags=(-Os -ffp-contract=off -fno-ident -fno-vectorize -fno-slp-vectorize -Wall -Werror)

clang-15 "${flags[@]}" -x cuda --cuda-device-only --cuda-path=/nonexistent -nocudainc -nocudalib \
	--cuda-gpu-arch=sm_70 -Xclang -target-feature -Xclang +ptx60 -fno-verbose-asm -S -o kernels.ptx - <kernels.h

# The driver optimizes. LLVM's passes would reorder blocks and select whole vectors, in ways that SPIR-V 1.0 forbids.
spirv() {
	local output=$1
	shift
	clang-15 "${flags[@]}" -x cl -cl-std=CL1.2 -target spir64 -Xclang -disable-llvm-passes \
		-Xclang -disable-lifetime-markers "$@" -emit-llvm -c -o - - <kernels.h |
		llvm-spirv-15 --spirv-max-version=1.0 --spirv-mem2reg -o "$output" -
}
spirv kernels.spv
spirv kernels_no_float64.spv -DGOGEX_NO_FLOAT64
