#include "go_asm.h"
#include "textflag.h"

// func repMovsb(dst, src unsafe.Pointer, n int)
TEXT ·repMovsb(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX
	REP
	MOVSB
	RET

// func streamLines(dst, src unsafe.Pointer, n int, next unsafe.Pointer)
TEXT ·streamLines(SB), NOSPLIT, $0-32
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX
	MOVQ next+24(FP), DX
	ADDQ SI, CX                  // the source's end
	LEAQ const_prefetchBytes(SI), AX
	CMPQ AX, CX
	CMOVQHI CX, AX

line:
	CMPQ       AX, CX
	CMOVQEQ    DX, AX
	PREFETCHT1 (AX)
	VMOVDQU    (SI), Y0
	VMOVDQU    32(SI), Y1
	VMOVNTDQ   Y0, (DI)
	VMOVNTDQ   Y1, 32(DI)
	ADDQ       $64, AX
	ADDQ       $64, SI
	ADDQ       $64, DI
	CMPQ       SI, CX
	JNE        line

	// Streaming stores are unordered: without this a later flag could be seen before the data.
	SFENCE
	VZEROUPPER
	RET

// func cpuSignature() uint32
TEXT ·cpuSignature(SB), NOSPLIT, $0-4
	MOVL $1, AX
	XORL CX, CX
	CPUID
	MOVL AX, ret+0(FP)
	RET
