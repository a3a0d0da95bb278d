package hook

import "debug/elf"

// entryCode jumps to the stub with its own address in R11.
var entryCode = [16]byte{
	0xf3, 0x0f, 0x1e, 0xfa, // endbr64
	0x4c, 0x8d, 0x1d, 0xf5, 0xff, 0xff, 0xff, // lea r11, [rip-11]
	0x41, 0xff, 0x63, 0x10, // jmp [r11+16]
}

// The relocations of imported functions. The loader may leave the first kind until it is called.
const jumpSlot, globalData = uint32(elf.R_X86_64_JMP_SLOT), uint32(elf.R_X86_64_GLOB_DAT)
