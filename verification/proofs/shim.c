/* The wasm runtime in which CBMC runs one harness. `run` defines:
 *
 *   HARNESS  the harness's export
 *   RAM      the bytes of memory: the stack, then the static data
 *
 * Any access beyond RAM traps, as does running off the stack, so a small memory is sound. */

#define WASM_RT_USE_MMAP 0
#define WASM_RT_MEMCHECK_BOUNDS_CHECK 1
#define WASM_RT_MEMCHECK_GUARD_PAGES 0
#define WASM_RT_NONCONFORMING_UNCHECKED_STACK_EXHAUSTION 1
#include "wasm-rt.h"

static uint8_t ram[RAM];

/* wasm2c's loads and stores go through pointers and memcpy, which cost CBMC far more than these. */
#define GET1(at) ((uint64_t)ram[at])
#define GET2(at) (GET1(at) | GET1(at + 1) << 8)
#define GET4(at) (GET2(at) | GET2(at + 2) << 16)
#define GET8(at) (GET4(at) | GET4(at + 4) << 32)
#define SET1(at, value) (ram[at] = (uint8_t)(value))
#define SET2(at, value) (SET1(at, value), SET1(at + 1, value >> 8))
#define SET4(at, value) (SET2(at, value), SET2(at + 2, value >> 16))
#define SET8(at, value) (SET4(at, value), SET4(at + 4, value >> 32))

#define LOAD(name, result, stored, bytes)                                                          \
  static inline result name(wasm_rt_memory_t *memory, uint64_t at) {                               \
    (void)memory;                                                                                  \
    __CPROVER_assert(at + bytes <= RAM, "no trap");                                                \
    return (result)(stored)GET##bytes(at);                                                         \
  }
#define STORE(name, bytes)                                                                         \
  static inline void name(wasm_rt_memory_t *memory, uint64_t at, uint64_t value) {                 \
    (void)memory;                                                                                  \
    __CPROVER_assert(at + bytes <= RAM, "no trap");                                                \
    SET##bytes(at, value);                                                                         \
  }

LOAD(i32_load, uint32_t, uint32_t, 4)
LOAD(i32_load8_s, uint32_t, int8_t, 1)
LOAD(i32_load8_u, uint32_t, uint8_t, 1)
LOAD(i32_load16_s, uint32_t, int16_t, 2)
LOAD(i32_load16_u, uint32_t, uint16_t, 2)
LOAD(i64_load, uint64_t, uint64_t, 8)
LOAD(i64_load8_s, uint64_t, int8_t, 1)
LOAD(i64_load8_u, uint64_t, uint8_t, 1)
LOAD(i64_load16_s, uint64_t, int16_t, 2)
LOAD(i64_load16_u, uint64_t, uint16_t, 2)
LOAD(i64_load32_s, uint64_t, int32_t, 4)
LOAD(i64_load32_u, uint64_t, uint32_t, 4)
STORE(i32_store8, 1)
STORE(i32_store16, 2)
STORE(i32_store, 4)
STORE(i64_store8, 1)
STORE(i64_store16, 2)
STORE(i64_store32, 4)
STORE(i64_store, 8)

/* This is left to copy the static data in. */
static inline void copy(uint8_t *to, const uint8_t *from, size_t len) {
  for (size_t i = 0; i < len; i++) to[i] = from[i];
}
#undef wasm_rt_memcpy
#define wasm_rt_memcpy(to, from, len) copy((uint8_t *)(to), (const uint8_t *)(from), len)

#include "harness.c"

static void fail(void) {
  __CPROVER_assert(0, "no trap");
  __CPROVER_assume(0);
}

void wasm_rt_trap(wasm_rt_trap_t trap) {
  (void)trap;
  fail();
}

bool wasm_rt_is_initialized(void) { return true; }

void wasm_rt_allocate_memory(wasm_rt_memory_t *memory, uint64_t pages, uint64_t max, bool is64) {
  memory->data = ram;
  memory->size = sizeof ram;
  memory->pages = pages;
  memory->max_pages = max;
  memory->is64 = is64;
}

void wasm_rt_allocate_funcref_table(wasm_rt_funcref_table_t *table, uint32_t size, uint32_t max) {
  static wasm_rt_funcref_t entries[32];
  if (size > sizeof entries / sizeof *entries) fail();
  table->data = entries;
  table->size = size;
  table->max_size = max;
}

/* The imports of the stand-in `kani` crate. To CBMC a `nondet_` function returns every value. */

struct w2c_env;
u8 nondet_u8(void);
u32 nondet_u32(void);

u32 w2c_env_any(struct w2c_env *env) {
  (void)env;
  return nondet_u32();
}

void w2c_env_fill(struct w2c_env *env, u32 start, u32 len) {
  (void)env;
  if ((u64)start + len > sizeof ram) fail();
  for (u32 i = 0; i < len; i++) ram[start + i] = nondet_u8();
}

void w2c_env_assume(struct w2c_env *env, u32 condition) {
  (void)env;
  __CPROVER_assume(condition);
}

/* This is the one assertion that `run` needs CBMC to refute. */
void w2c_env_cover(struct w2c_env *env, u32 condition) {
  (void)env;
  __CPROVER_assert(!condition, "the end is out of reach");
}

void w2c_env_failed(struct w2c_env *env) {
  (void)env;
  __CPROVER_assert(0, "no panic");
  __CPROVER_assume(0);
}

int main(void) {
  w2c_harness instance;
  wasm2c_harness_instantiate(&instance, NULL);
  HARNESS(&instance);
  return 0;
}
