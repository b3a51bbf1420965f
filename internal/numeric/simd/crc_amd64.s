#include "textflag.h"

// func crcThirds(p *byte, third, rest int, crc, pastOne, pastTwo uint32) uint32
TEXT ·crcThirds(SB), NOSPLIT, $0-44
	MOVQ p+0(FP), SI
	MOVQ third+8(FP), DX
	MOVL crc+24(FP), AX
	XORL BX, BX
	XORL CX, CX
	LEAQ (SI)(DX*1), DI

	PCALIGN $32
thirds:
	CRC32Q (SI), AX
	CRC32Q (SI)(DX*1), BX
	CRC32Q (SI)(DX*2), CX
	ADDQ   $8, SI
	CMPQ   SI, DI
	JNE    thirds

	MOVQ      AX, X0
	MOVL      pastTwo+32(FP), X1
	PCLMULQDQ $0, X1, X0
	MOVQ      BX, X2
	MOVL      pastOne+28(FP), X3
	PCLMULQDQ $0, X3, X2
	PXOR      X2, X0
	MOVQ      X0, BX
	XORL      AX, AX
	CRC32Q    BX, AX
	XORL      CX, AX

	LEAQ (SI)(DX*2), SI
	MOVQ rest+16(FP), DI
	ADDQ SI, DI

tail:
	CMPQ   SI, DI
	JEQ    done
	CRC32Q (SI), AX
	ADDQ   $8, SI
	JMP    tail

done:
	MOVL AX, ret+40(FP)
	RET

// The two kernels of CopyCRC32C. They keep 128 bytes that have the CRC of all so far.

// FOLD_HEADER leaves the header's CRC in X8.
#define FOLD_HEADER \
	ADDQ   BX, DX; \
header: \
	CMPQ   BX, DX; \
	JEQ    begin; \
	CRC32Q (BX), AX; \
	ADDQ   $8, BX; \
	JMP    header; \
begin: \
	VMOVD  AX, X8; \
	ADDQ   SI, CX; \
	LEAQ   -256(CX), DX

#define TAKE(move, at, x) move at(SI), x; move x, at(DI)

// TIMES leaves in x and t the two halves of x's product with some factors.
#define TIMES(factors, x, t) VPCLMULQDQ $0x11, factors, x, t; VPCLMULQDQ $0x00, factors, x, x

// FOLD_REST takes the two blocks in Y0 and the one in X8, and then the words that are left.
#define FOLD_REST \
	VEXTRACTI128 $1, Y0, X1; \
	VPXOR        X8, X0, X0; \
	VPXOR        X1, X0, X0; \
	VMOVQ        X0, BX; \
	VPEXTRQ      $1, X0, DX; \
	VZEROUPPER; \
	XORL         AX, AX; \
	CRC32Q       BX, AX; \
	CRC32Q       DX, AX; \
word: \
	LEAQ         128(SI), BX; \
	CMPQ         BX, CX; \
	JEQ          done; \
	MOVQ         (BX), BX; \
	MOVQ         BX, 128(DI); \
	CRC32Q       BX, AX; \
	ADDQ         $8, SI; \
	ADDQ         $8, DI; \
	JMP          word; \
done:

#define FOLD_32(at, x) TAKE(VMOVDQU, at, Y4); TIMES(Y9, x, Y5); VPXOR Y4, Y5, Y5; VPXOR Y5, x, x
#define GATHER_32(at, x) TIMES(at(R8), x, Y5); VPXOR Y5, x, x

// func foldAVX2(crc uint32, header, dst, src []byte, folds *[9][2]uint64) uint32
TEXT ·foldAVX2(SB), NOSPLIT, $0-92
	MOVL crc+0(FP), AX
	MOVQ header_base+8(FP), BX
	MOVQ header_len+16(FP), DX
	MOVQ dst_base+32(FP), DI
	MOVQ src_base+56(FP), SI
	MOVQ src_len+64(FP), CX
	MOVQ folds+80(FP), R8
	FOLD_HEADER
	TAKE(VMOVDQU, 0, Y0); TAKE(VMOVDQU, 32, Y1); TAKE(VMOVDQU, 64, Y2); TAKE(VMOVDQU, 96, Y3)
	VPXOR          Y8, Y0, Y0
	VBROADCASTI128 128(R8), Y9

more:
	CMPQ SI, DX
	JGT  gather
	ADDQ $128, SI
	ADDQ $128, DI
	FOLD_32(0, Y0); FOLD_32(32, Y1); FOLD_32(64, Y2); FOLD_32(96, Y3)
	JMP  more

gather:
	VEXTRACTI128 $1, Y3, X8
	GATHER_32(0, Y0); GATHER_32(32, Y1); GATHER_32(64, Y2); GATHER_32(96, Y3)
	VPXOR        Y1, Y0, Y0
	VPXOR        Y3, Y2, Y2
	VPXOR        Y2, Y0, Y0
	FOLD_REST
	MOVL         AX, ret+88(FP)
	RET

#define FOLD_64(at, x) TAKE(VMOVDQU64, at, Z4); TIMES(Z9, x, Z5); VPTERNLOGD $0x96, Z4, Z5, x

// func foldAVX512(crc uint32, header, dst, src []byte, folds *[9][2]uint64) uint32
TEXT ·foldAVX512(SB), NOSPLIT, $0-92
	MOVL crc+0(FP), AX
	MOVQ header_base+8(FP), BX
	MOVQ header_len+16(FP), DX
	MOVQ dst_base+32(FP), DI
	MOVQ src_base+56(FP), SI
	MOVQ src_len+64(FP), CX
	MOVQ folds+80(FP), R8
	FOLD_HEADER
	TAKE(VMOVDQU64, 0, Z0); TAKE(VMOVDQU64, 64, Z1)
	VPXORQ          Z8, Z0, Z0
	VBROADCASTI32X4 128(R8), Z9

more:
	CMPQ SI, DX
	JGT  gather
	ADDQ $128, SI
	ADDQ $128, DI
	FOLD_64(0, Z0); FOLD_64(64, Z1)
	JMP  more

gather:
	VEXTRACTI32X4 $3, Z1, X8
	TIMES(0(R8), Z0, Z4); TIMES(64(R8), Z1, Z5)
	VPTERNLOGD    $0x96, Z4, Z5, Z0
	VPXORQ        Z1, Z0, Z0
	VEXTRACTI64X4 $1, Z0, Y1
	VPXOR         Y1, Y0, Y0
	FOLD_REST
	MOVL          AX, ret+88(FP)
	RET
