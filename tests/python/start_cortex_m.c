// Starts the C library on qemu's MPS2 boards. The section .vectors goes to address 0.
#include <stdint.h>
#include <stdlib.h>

void _start(void);

static void reset(void) {
#ifdef __ARM_FP
  *(volatile uint32_t *)0xe000ed88 |= 0xf << 20; // CPACR: switches the floating-point unit on.
  __asm__ volatile("dsb; isb");
#endif
#ifndef __ARM_FEATURE_UNALIGNED
  *(volatile uint32_t *)0xe000ed14 |= 1 << 3; // CCR: an unaligned access faults, as on an M0.
#endif
  _start();
}

static void fault(void) { _Exit(4); }

__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {
    (void (*)(void))0x20400000, reset, fault, fault};
