package hook

import "debug/elf"

// entryCode jumps to the stub with its own address in R16.
var entryCode = [16]byte{
	0x5f, 0x24, 0x03, 0xd5, // bti c
	0xf0, 0xff, 0xff, 0x10, // adr x16, .-4
	0x11, 0x0a, 0x40, 0xf9, // ldr x17, [x16, #16]
	0x20, 0x02, 0x1f, 0xd6, // br x17
}

// The relocations of imported functions. The loader may leave the first kind until it is called.
const jumpSlot, globalData = uint32(elf.R_AARCH64_JUMP_SLOT), uint32(elf.R_AARCH64_GLOB_DAT)
