#include "go_asm.h"
#include "textflag.h"

// AES-128-GCM (NIST SP 800-38D). The hash works on blocks with their bytes reversed, where it is POLYVAL under the hash
// key times x (RFC 8452, appendix A).
//
// Keys and texts stay in vector registers and memory. General registers hold only addresses and lengths, and the only
// flag that comes from a secret says whether a tag was right. So no branch or address can depend on a key or a text.

DATA ·gcmReverse+0(SB)/8, $0x08090a0b0c0d0e0f
DATA ·gcmReverse+8(SB)/8, $0x0001020304050607
GLOBL ·gcmReverse(SB), RODATA|NOPTR, $16

// The field's polynomial, without its top term.
DATA ·gcmPolynomial+0(SB)/8, $1
DATA ·gcmPolynomial+8(SB)/8, $0xc200000000000000
GLOBL ·gcmPolynomial(SB), RODATA|NOPTR, $16

// Blocks that hold 1 to 5.
DATA ·gcmLanes+0(SB)/8, $1
DATA ·gcmLanes+16(SB)/8, $2
DATA ·gcmLanes+32(SB)/8, $3
DATA ·gcmLanes+48(SB)/8, $4
DATA ·gcmLanes+64(SB)/8, $5
GLOBL ·gcmLanes(SB), RODATA|NOPTR, $80

// From 32-n on, this is the mask of a vector's first n bytes.
DATA ·gcmMasks+0(SB)/8, $-1
DATA ·gcmMasks+8(SB)/8, $-1
DATA ·gcmMasks+16(SB)/8, $-1
DATA ·gcmMasks+24(SB)/8, $-1
GLOBL ·gcmMasks(SB), RODATA|NOPTR, $64

// func extendedFeatures() uint32
TEXT ·extendedFeatures(SB), NOSPLIT, $0-4
	MOVL $7, AX
	XORL CX, CX
	CPUID
	MOVL CX, ret+0(FP)
	RET

#define ROUND_KEY(i) (gcmSchedule_rounds+16*i)(AX)

#define ENCRYPT_BLOCK(x) \
	VPXOR       ROUND_KEY(0), x, x; \
	VAESENC     ROUND_KEY(1), x, x; \
	VAESENC     ROUND_KEY(2), x, x; \
	VAESENC     ROUND_KEY(3), x, x; \
	VAESENC     ROUND_KEY(4), x, x; \
	VAESENC     ROUND_KEY(5), x, x; \
	VAESENC     ROUND_KEY(6), x, x; \
	VAESENC     ROUND_KEY(7), x, x; \
	VAESENC     ROUND_KEY(8), x, x; \
	VAESENC     ROUND_KEY(9), x, x; \
	VAESENCLAST ROUND_KEY(10), x, x

// Karatsuba's three products go to registers 9, 10 and 11: low, middle and high.
#define PRODUCTS(xor, x, power, sum, low, middle, high) \
	VPSHUFD    $0x4e, x, middle; \
	xor        x, middle, middle; \
	VPCLMULQDQ $0x00, power, x, low; \
	VPCLMULQDQ $0x11, power, x, high; \
	VPCLMULQDQ $0x00, sum, middle, middle

#define MULTIPLY_BLOCK(x, power, sum) PRODUCTS(VPXOR, x, power, sum, X9, X10, X11)

// FOLD adds to next what clears the lower half of x, as in Montgomery's reduction. The polynomial is in p.
#define FOLD(xor3, x, next, p, t) \
	VPCLMULQDQ $0x10, p, x, t; \
	VPSHUFD    $0x4e, x, x; \
	xor3(x, t, next)

#define XOR3_VEX(a, b, to) VPXOR a, to, to; VPXOR b, to, to
#define XOR3_EVEX(a, b, to) VPTERNLOGD $0x96, a, b, to

// NEXT_KEY derives a round's key in X0 from the one before.
#define NEXT_KEY(i, constant) \
	VAESKEYGENASSIST $constant, X0, X1; \
	VPSHUFD          $0xff, X1, X1; \
	VPSLLDQ          $4, X0, X2; \
	VPXOR            X2, X0, X0; \
	VPSLLDQ          $8, X0, X2; \
	XOR3_VEX(X1, X2, X0); \
	VMOVDQU          X0, ROUND_KEY(i)

// func gcmExpand(s *gcmSchedule, key *[16]byte)
TEXT ·gcmExpand(SB), NOSPLIT, $0-16
	MOVQ    s+0(FP), AX
	MOVQ    key+8(FP), SI
	VMOVDQU (SI), X0
	VMOVDQU X0, ROUND_KEY(0)
	NEXT_KEY(1, 0x01); NEXT_KEY(2, 0x02); NEXT_KEY(3, 0x04); NEXT_KEY(4, 0x08); NEXT_KEY(5, 0x10)
	NEXT_KEY(6, 0x20); NEXT_KEY(7, 0x40); NEXT_KEY(8, 0x80); NEXT_KEY(9, 0x1b); NEXT_KEY(10, 0x36)

	// The hash key, times x: shift it left, and add the polynomial if a bit fell off.
	VPXOR   X0, X0, X0
	ENCRYPT_BLOCK(X0)
	VPSHUFB ·gcmReverse(SB), X0, X0
	VMOVDQU ·gcmPolynomial(SB), X13
	VPSHUFD $0xff, X0, X1
	VPSRAD  $31, X1, X1
	VPAND   X13, X1, X1
	VPSRLQ  $63, X0, X2
	VPSLLDQ $8, X2, X2
	VPSLLQ  $1, X0, X0
	XOR3_VEX(X1, X2, X0)

	MOVQ    $(const_mostPowers*16-16), CX
	VMOVDQA X0, X11

power:
	VPSHUFD $0x4e, X11, X1
	VPXOR   X11, X1, X1
	VMOVDQU X11, gcmSchedule_powers(AX)(CX*1)
	VMOVDQU X1, gcmSchedule_sums(AX)(CX*1)
	MULTIPLY_BLOCK(X0, gcmSchedule_powers(AX)(CX*1), X1)
	XOR3_VEX(X9, X11, X10)
	FOLD(XOR3_VEX, X9, X10, X13, X12)
	FOLD(XOR3_VEX, X10, X11, X13, X12)
	SUBQ    $16, CX
	JGE     power
	VZEROALL
	RET

// The kernels' macros. S0 to S3 hold key stream, and C0 to C3 ciphertext with its blocks reversed. Between reductions
// the hash is in the first block of HIGH.

#define NEXT_COUNTERS \
	BROADCAST ·gcmLanes+WIDTH-16(SB), TEMP; \
	BROADCAST ROUND_KEY(0), KEY; \
	NEXT_COUNTER(S0); NEXT_COUNTER(S1); NEXT_COUNTER(S2); NEXT_COUNTER(S3)

#define NEXT_COUNTER(s) VPSHUFB REVERSE, COUNTER, s; VPADDD TEMP, COUNTER, COUNTER; XOR KEY, s, s

#define ON_FOUR(step, i) BROADCAST ROUND_KEY(i), KEY; step KEY, S0, S0; step KEY, S1, S1; step KEY, S2, S2; step KEY, S3, S3
#define ROUND(i) ON_FOUR(VAESENC, i)
#define LAST_ROUND ON_FOUR(VAESENCLAST, 10)

// CRYPT takes a vector from R8 to DI.
#define CRYPT(at, s, c) \
	MOVE    (at)(R8), c; \
	XOR     c, s, s; \
	MOVE    s, (at)(DI); \
	VPSHUFB REVERSE, CIPHERTEXT(s, c), c

#define HASH_FIRST(c, power, sum) PRODUCTS(XOR, c, power, sum, LOW, MIDDLE, HIGH)

#define HASH_MORE(c, power, sum) \
	PRODUCTS(XOR, c, power, sum, KEY, TEMP, c); \
	XOR KEY, LOW, LOW; \
	XOR TEMP, MIDDLE, MIDDLE; \
	XOR c, HIGH, HIGH

#define REDUCE \
	BROADCAST ·gcmPolynomial(SB), KEY; \
	XOR3(LOW, HIGH, MIDDLE); \
	FOLD(XOR3, LOW, MIDDLE, KEY, TEMP); \
	FOLD(XOR3, MIDDLE, HIGH, KEY, TEMP); \
	SUM_LANES

// POWERS_FOR points R10 so that the tables begin with the powers for CX bytes, which so many more blocks will follow.
#define POWERS_FOR(more) \
	LEAQ 15(CX), DX; \
	ANDQ $-16, DX; \
	LEAQ ((const_mostPowers-more)*16)(AX), R10; \
	SUBQ DX, R10

#define SEALED(s, c) s
#define READ(s, c) c
#define WRITE_TAG VMOVDQU X11, (DI)(CX*1)
#define CHECK_TAG VPXOR (R8)(CX*1), X11, X11; VPTEST X11, X11; SETEQ Text_Genuine(SI)

// Vectors of 32 bytes.

#define WIDTH 32
#define S0 Y0
#define S1 Y1
#define S2 Y2
#define S3 Y3
#define C0 Y4
#define C1 Y5
#define C2 Y6
#define C3 Y7
#define COUNTER Y8
#define LOW Y9
#define MIDDLE Y10
#define HIGH Y11
#define TEMP Y12
#define KEY Y13
#define REVERSE Y14
#define MOVE VMOVDQU
#define XOR VPXOR
#define XOR3 XOR3_VEX
#define BROADCAST VBROADCASTI128
#define SPREAD_COUNTER VINSERTI128 $1, X8, Y8, Y8
#define SUM_LANES VEXTRACTI128 $1, Y11, X12; VPXOR X12, X11, X11

// LOAD_PART takes CX bytes from R8, fewer than a vector's, and leaves their mask in C3. Masked moves take whole words, so
// any other bytes go one by one.
#define LOAD_PART(c, byte, loaded) \
	LEAQ         ·gcmMasks+32(SB), R9; \
	MOVQ         R9, DX; \
	SUBQ         CX, DX; \
	VMOVDQU      (DX), C3; \
	VPMASKMOVQ   (R8), C3, c; \
	TESTQ        $7, CX; \
	JEQ          loaded; \
	MOVQ         CX, DX; \
	VPXOR        X6, X6, X6; \
byte: \
	DECQ         DX; \
	VPSLLDQ      $1, X6, X6; \
	VPINSRB      $0, (R8)(DX*1), X6, X6; \
	TESTQ        $7, DX; \
	JNE          byte; \
	VPBROADCASTQ X6, C2; \
	SUBQ         DX, R9; \
	VPXOR        (R9), C3, TEMP; \
	VPAND        TEMP, C2, C2; \
	VPOR         C2, c, c; \
loaded:

#define KEEP_PART(s) VPAND C3, s, s

#define STORE_PART(s, byte, stored) \
	VPMASKMOVQ s, C3, (DI); \
	TESTQ      $7, CX; \
	JEQ        stored; \
	VMOVDQU    s, (SP); \
	MOVQ       CX, DX; \
	ANDQ       $-8, DX; \
	VMOVQ      (SP)(DX*1), X6; \
byte: \
	VPEXTRB    $0, X6, (DI)(DX*1); \
	VPSRLDQ    $1, X6, X6; \
	INCQ       DX; \
	CMPQ       DX, CX; \
	JNE        byte; \
stored:

#define CIPHERTEXT SEALED
#define PLAIN_LENGTH (Text_Src+8)
#define FINISH_TAG WRITE_TAG

// func gcmSealAVX2(s *gcmSchedule, texts []Text)
TEXT ·gcmSealAVX2(SB), NOSPLIT, $32-32
	MOVQ s+0(FP), AX
	MOVQ texts_base+8(FP), SI
	MOVQ texts_len+16(FP), BX
#include "gcm_amd64.h"

#undef CIPHERTEXT
#undef PLAIN_LENGTH
#undef FINISH_TAG
#define CIPHERTEXT READ
#define PLAIN_LENGTH (Text_Dst+8)
#define FINISH_TAG CHECK_TAG

// func gcmOpenAVX2(s *gcmSchedule, texts []Text)
TEXT ·gcmOpenAVX2(SB), NOSPLIT, $32-32
	MOVQ s+0(FP), AX
	MOVQ texts_base+8(FP), SI
	MOVQ texts_len+16(FP), BX
#include "gcm_amd64.h"

// Vectors of 64 bytes.

#undef WIDTH
#undef S0
#undef S1
#undef S2
#undef S3
#undef C0
#undef C1
#undef C2
#undef C3
#undef COUNTER
#undef LOW
#undef MIDDLE
#undef HIGH
#undef TEMP
#undef KEY
#undef REVERSE
#undef MOVE
#undef XOR
#undef XOR3
#undef BROADCAST
#undef SPREAD_COUNTER
#undef SUM_LANES
#undef LOAD_PART
#undef KEEP_PART
#undef STORE_PART

#define WIDTH 64
#define S0 Z0
#define S1 Z1
#define S2 Z2
#define S3 Z3
#define C0 Z4
#define C1 Z5
#define C2 Z6
#define C3 Z7
#define COUNTER Z8
#define LOW Z9
#define MIDDLE Z10
#define HIGH Z11
#define TEMP Z12
#define KEY Z13
#define REVERSE Z14
#define MOVE VMOVDQU64
#define XOR VPXORQ
#define XOR3 XOR3_EVEX
#define BROADCAST VBROADCASTI32X4
#define SPREAD_COUNTER VSHUFI32X4 $0, Z8, Z8, Z8
#define SUM_LANES VEXTRACTI64X4 $1, Z11, Y12; VPXOR Y12, Y11, Y11; VEXTRACTI128 $1, Y11, X12; VPXOR X12, X11, X11

#define LOAD_PART(c, byte, loaded) MOVQ $-1, DX; BZHIQ CX, DX, DX; KMOVQ DX, K1; VMOVDQU8.Z (R8), K1, c
#define KEEP_PART(s) VMOVDQU8.Z s, K1, s
#define STORE_PART(s, byte, stored) VMOVDQU8 s, K1, (DI)

// func gcmOpenAVX512(s *gcmSchedule, texts []Text)
TEXT ·gcmOpenAVX512(SB), NOSPLIT, $0-32
	MOVQ s+0(FP), AX
	MOVQ texts_base+8(FP), SI
	MOVQ texts_len+16(FP), BX
#include "gcm_amd64.h"

#undef CIPHERTEXT
#undef PLAIN_LENGTH
#undef FINISH_TAG
#define CIPHERTEXT SEALED
#define PLAIN_LENGTH (Text_Src+8)
#define FINISH_TAG WRITE_TAG

// func gcmSealAVX512(s *gcmSchedule, texts []Text)
TEXT ·gcmSealAVX512(SB), NOSPLIT, $0-32
	MOVQ s+0(FP), AX
	MOVQ texts_base+8(FP), SI
	MOVQ texts_len+16(FP), BX
#include "gcm_amd64.h"
