// The body of a kernel, for one width of vector and one direction. SI is the first Text, BX their number and AX the
// gcmSchedule. Each turn of the main loop hashes four vectors of ciphertext while it makes the next four of key stream.

	TESTQ BX, BX
	JEQ   done
	BROADCAST ·gcmReverse(SB), REVERSE

text:
	// The first counter block masks the tag, and the rest follow it.
	VMOVQ    Text_Nonce(SI), X8
	VPINSRD  $2, (Text_Nonce+8)(SI), X8, X8
	VPSHUFB  X14, X8, X8
	VPADDD   ·gcmLanes(SB), X8, X15
	VPSHUFB  X14, X15, X15
	ENCRYPT_BLOCK(X15)
	SPREAD_COUNTER
	VPADDD   ·gcmLanes+16(SB), COUNTER, COUNTER

	VPXOR X11, X11, X11
	MOVQ  Text_Header(SI), R8
	MOVQ  (Text_Header+8)(SI), CX

header:
	CMPQ CX, $WIDTH
	JLT  header_rest
	MOVE (R8), C0
	VPSHUFB REVERSE, C0, C0
	XOR  HIGH, C0, C0
	HASH_FIRST(C0, (gcmSchedule_powers+const_mostPowers*16-WIDTH)(AX), (gcmSchedule_sums+const_mostPowers*16-WIDTH)(AX))
	REDUCE
	ADDQ $WIDTH, R8
	SUBQ $WIDTH, CX
	JMP  header

header_rest:
	TESTQ CX, CX
	JEQ   start
	LOAD_PART(C0, header_byte, header_loaded)
	POWERS_FOR(0)
	VPSHUFB REVERSE, C0, C0
	XOR  HIGH, C0, C0
	HASH_FIRST(C0, gcmSchedule_powers(R10), gcmSchedule_sums(R10))
	REDUCE

start:
	MOVQ Text_Src(SI), R8
	MOVQ Text_Dst(SI), DI
	MOVQ PLAIN_LENGTH(SI), CX
	NEXT_COUNTERS
	ROUND(1); ROUND(2); ROUND(3); ROUND(4); ROUND(5); ROUND(6); ROUND(7); ROUND(8); ROUND(9)
	LAST_ROUND
	SUBQ $(4*WIDTH), CX
	JLT  rest

	PCALIGN $32
four:
	CRYPT(0, S0, C0)
	CRYPT(WIDTH, S1, C1)
	CRYPT(2*WIDTH, S2, C2)
	CRYPT(3*WIDTH, S3, C3)
	NEXT_COUNTERS
	XOR HIGH, C0, C0
	ROUND(1)
	HASH_FIRST(C0, (gcmSchedule_powers+const_mostPowers*16-4*WIDTH)(AX), (gcmSchedule_sums+const_mostPowers*16-4*WIDTH)(AX))
	ROUND(2); ROUND(3)
	HASH_MORE(C1, (gcmSchedule_powers+const_mostPowers*16-3*WIDTH)(AX), (gcmSchedule_sums+const_mostPowers*16-3*WIDTH)(AX))
	ROUND(4); ROUND(5)
	HASH_MORE(C2, (gcmSchedule_powers+const_mostPowers*16-2*WIDTH)(AX), (gcmSchedule_sums+const_mostPowers*16-2*WIDTH)(AX))
	ROUND(6); ROUND(7)
	HASH_MORE(C3, (gcmSchedule_powers+const_mostPowers*16-WIDTH)(AX), (gcmSchedule_sums+const_mostPowers*16-WIDTH)(AX))
	ROUND(8); ROUND(9)
	LAST_ROUND
	REDUCE
	ADDQ $(4*WIDTH), R8
	ADDQ $(4*WIDTH), DI
	SUBQ $(4*WIDTH), CX
	JGE  four

rest:
	// Under four vectors are left. They and the lengths share one reduction, and C1 carries the hash into the first.
	ADDQ    $(4*WIDTH), CX
	POWERS_FOR(1)
	VMOVDQA X11, X5
	VMOVQ   PLAIN_LENGTH(SI), X4
	VPINSRQ $1, (Text_Header+8)(SI), X4, X4
	VPSLLQ  $3, X4, X4
	MULTIPLY_BLOCK(X4, (gcmSchedule_powers+const_mostPowers*16-16)(AX), (gcmSchedule_sums+const_mostPowers*16-16)(AX))

one:
	CMPQ CX, $WIDTH
	JLT  part
	CRYPT(0, S0, C0)
	XOR   C1, C0, C0
	VPXOR X5, X5, X5
	HASH_MORE(C0, gcmSchedule_powers(R10), gcmSchedule_sums(R10))
	MOVE S1, S0
	MOVE S2, S1
	MOVE S3, S2
	ADDQ $WIDTH, R8
	ADDQ $WIDTH, DI
	ADDQ $WIDTH, R10
	SUBQ $WIDTH, CX
	JMP  one

part:
	LOAD_PART(C0, text_byte, text_loaded)
	XOR C0, S0, S0
	KEEP_PART(S0)
	STORE_PART(S0, store_byte, stored)
	VPSHUFB REVERSE, CIPHERTEXT(S0, C0), C0
	XOR C1, C0, C0
	HASH_MORE(C0, gcmSchedule_powers(R10), gcmSchedule_sums(R10))
	REDUCE
	VPSHUFB X14, X11, X11
	VPXOR   X15, X11, X11
	FINISH_TAG

	ADDQ $Text__size, SI
	DECQ BX
	JNE  text
	VZEROALL // leaves no key stream behind

done:
	RET
