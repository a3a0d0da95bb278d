//go:build !purego

#include "textflag.h"

// FOLD moves acc forward by the distance that the constants in k stand for, and
// adds next to it.
#define FOLD(k, acc, next, tmp) \
	VPCLMULQDQ $0x00, k, acc, tmp \
	VPCLMULQDQ $0x11, k, acc, acc \
	VPXOR      next, tmp, tmp     \
	VPXOR      tmp, acc, acc

// func fold(crc uint32, b []byte, k *[3][2]uint64) (lo, hi uint64)
TEXT ·fold(SB), NOSPLIT, $0-56
	MOVL crc+0(FP), AX
	MOVQ b_base+8(FP), SI
	MOVQ b_len+16(FP), CX
	MOVQ k+32(FP), DX

	VMOVD          AX, X0
	VPXOR          (SI), Y0, Y0
	VMOVDQU        32(SI), Y1
	VMOVDQU        64(SI), Y2
	VMOVDQU        96(SI), Y3
	VBROADCASTI128 (DX), Y8
	JMP            more128

by128:
	FOLD(Y8, Y0, (SI), Y4)
	FOLD(Y8, Y1, 32(SI), Y5)
	FOLD(Y8, Y2, 64(SI), Y6)
	FOLD(Y8, Y3, 96(SI), Y7)

more128:
	ADDQ $128, SI
	SUBQ $128, CX
	CMPQ CX, $128
	JAE  by128

	VBROADCASTI128 16(DX), Y8
	FOLD(Y8, Y0, Y1, Y4)
	FOLD(Y8, Y0, Y2, Y4)
	FOLD(Y8, Y0, Y3, Y4)
	VMOVDQU        32(DX), X8
	VEXTRACTI128   $1, Y0, X1
	FOLD(X8, X0, X1, X4)
	JMP            more16

by16:
	FOLD(X8, X0, (SI), X4)
	ADDQ $16, SI

more16:
	SUBQ $16, CX
	JAE  by16

	VMOVQ   X0, lo+40(FP)
	VPEXTRQ $1, X0, hi+48(FP)
	VZEROUPPER
	RET

// func extendedFeatures() (ecx uint32)
TEXT ·extendedFeatures(SB), NOSPLIT, $0-4
	MOVL $7, AX
	XORL CX, CX
	CPUID
	MOVL CX, ecx+0(FP)
	RET
