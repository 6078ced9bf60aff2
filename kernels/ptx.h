// NVIDIA instructions, from Turing on. Where Turing lacks one, its stand-in is here too.

constexpr u32 ALL_LANES = 0xffffffffu;

DEVICE u32 hsub2(u32 a, u32 b) { u32 r; asm("sub.f16x2 %0,%1,%2;" : "=r"(r) : "r"(a), "r"(b)); return r; }
DEVICE u32 hmul2(u32 a, u32 b) { u32 r; asm("mul.f16x2 %0,%1,%2;" : "=r"(r) : "r"(a), "r"(b)); return r; }

// BRAIN is for bf16, which Turing lacks.
template <bool BRAIN> DEVICE u32 pack(float low, float high) {
  u32 r;
#if SM >= 80
  if (BRAIN) asm("cvt.rn.bf16x2.f32 %0,%2,%1;" : "=r"(r) : "f"(low), "f"(high));
  else asm("cvt.rn.f16x2.f32 %0,%2,%1;" : "=r"(r) : "f"(low), "f"(high));
#else
  asm("{.reg .f16 l,h; cvt.rn.f16.f32 l,%1; cvt.rn.f16.f32 h,%2; mov.b32 %0,{l,h};}" : "=r"(r) : "f"(low), "f"(high));
#endif
  return r;
}

DEVICE u32 and_xor(u32 x, u32 mask, u32 bits) {
  u32 r;
  asm("lop3.b32 %0,%1,%2,%3,0x6a;" : "=r"(r) : "r"(x), "r"(mask), "r"(bits));
  return r;
}

DEVICE u32 permute_bytes(u32 a, u32 b, u32 selector) {
  u32 r;
  asm("prmt.b32 %0,%1,%2,%3;" : "=r"(r) : "r"(a), "r"(b), "r"(selector));
  return r;
}

DEVICE u32 transpose8x8(u32 x) {
  u32 r;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0,%1;" : "=r"(r) : "r"(x));
  return r;
}

DEVICE u16 load_shared16(u32 at) { u16 r; asm volatile("ld.shared.u16 %0,[%1];" : "=h"(r) : "r"(at)); return r; }
DEVICE u32 load_shared32(u32 at) { u32 r; asm volatile("ld.shared.u32 %0,[%1];" : "=r"(r) : "r"(at)); return r; }
DEVICE void store_shared32(u32 at, u32 x) { asm volatile("st.shared.u32 [%0],%1;" ::"r"(at), "r"(x) : "memory"); }
DEVICE void store_shared16(u32 at, u16 x) { asm volatile("st.shared.u16 [%0],%1;" ::"r"(at), "h"(x) : "memory"); }

template <bool TRANSPOSE> DEVICE void load_matrices(u32 at, u32& a, u32& b) {
  if (TRANSPOSE) asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0,%1},[%2];" : "=r"(a), "=r"(b) : "r"(at));
  else asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0,%1},[%2];" : "=r"(a), "=r"(b) : "r"(at));
}

template <bool TRANSPOSE> DEVICE void load_matrices(u32 at, u32& a, u32& b, u32& c, u32& d) {
  if (TRANSPOSE) asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3},[%4];"
                              : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(at));
  else asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3},[%4];"
                    : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(at));
}

// c (16 x 8, f32) += a (16 x 16) * b (16 x 8)
template <bool BRAIN> DEVICE void mma(float (&c)[4], u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
#define OPERANDS : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1)
#if SM >= 80
  if (BRAIN) asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};" OPERANDS);
  else asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};" OPERANDS);
#else
  static_assert(!BRAIN, "Turing has no bf16");
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3},{%4,%5},{%8},{%0,%1,%2,%3};"
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3},{%6,%7},{%9},{%0,%1,%2,%3};" OPERANDS);
#endif
#undef OPERANDS
}

template <int BYTES> struct alignas(BYTES) Words { u32 word[BYTES / 4]; };

DEVICE void store_shared(u32 at, Words<16> x) {
  asm volatile("st.shared.v4.u32 [%0],{%1,%2,%3,%4};" ::"r"(at), "r"(x.word[0]), "r"(x.word[1]), "r"(x.word[2]), "r"(x.word[3]) : "memory");
}

// Starts a copy of 4, 8 or 16 bytes to shared memory, or of zeros. On Turing it is done on return.
template <int BYTES> DEVICE void copy_async(u32 to, const u8* from, bool live) {
#if SM >= 80
  if constexpr (BYTES == 16) asm volatile("cp.async.cg.shared.global [%0],[%1],16,%2;" ::"r"(to), "l"(from), "r"(live ? 16 : 0) : "memory");
  else asm volatile("cp.async.ca.shared.global [%0],[%1],%2,%3;" ::"r"(to), "l"(from), "n"(BYTES), "r"(live ? BYTES : 0) : "memory");
#else
  *(Words<BYTES>*)__cvta_shared_to_generic(to) = live ? *(const Words<BYTES>*)from : Words<BYTES>{};
#endif
}

// The same for bytes that are read once, and so should not push anything else out of L2. `to` must not be a plain
// sum of a uniform base and an offset: ptxas 13.0 can turn that, with a cache hint, into an illegal instruction.
template <int BYTES> DEVICE void stream_async(u32 to, const u8* from, bool wanted) {
#if SM >= 80
  if constexpr (BYTES == 16) {
    u64 policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    asm volatile("{.reg .pred p; setp.ne.b32 p,%3,0; @p cp.async.cg.shared.global.L2::cache_hint [%0],[%1],16,%2;}"
                 ::"r"(to), "l"(from), "l"(policy), "r"((int)wanted) : "memory");
    return;
  }
#endif
  if (wanted) copy_async<BYTES>(to, from, true);
}

// Keeps a value in its register, where the compiler would work it out again in every turn of a loop.
DEVICE u32 pinned(u32 x) {
  asm("shfl.sync.bfly.b32 %0,%0,0,31,-1;" : "+r"(x));
  return x;
}

DEVICE void commit_copies() {
#if SM >= 80
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int STILL_PENDING> DEVICE void await_copies() {
#if SM >= 80
  asm volatile("cp.async.wait_group %0;" ::"n"(STILL_PENDING) : "memory");
#endif
}
