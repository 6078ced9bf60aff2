// Eight neighbouring elements of one token, in one thread's registers.

typedef struct { u32 word[4]; u16 scale; } Octet;

// Quantised blocks are only 2-byte aligned, so each word of an 8-bit or 4-bit type holds two elements' bytes.
DEVICE Octet load_octet(const int type, GLOBAL const u8* head, int lane) {
  Octet octet;
  octet.scale = 0;
  if (type <= BF16) {
    const uint4 x = ((GLOBAL const uint4*)head)[lane];
    octet.word[0] = x.x, octet.word[1] = x.y, octet.word[2] = x.z, octet.word[3] = x.w;
  } else if (type == FP8) {
    const uint2 x = ((GLOBAL const uint2*)head)[lane];
    octet.word[0] = x.x & 0xffff, octet.word[1] = x.x >> 16, octet.word[2] = x.y & 0xffff, octet.word[3] = x.y >> 16;
  } else {
    GLOBAL const u16* block = (GLOBAL const u16*)(head + lane / 4 * BLOCK_BYTES(type));
    octet.scale = block[0];
    UNROLL for (int i = 0; i < 4; i++) octet.word[i] = block[1 + 4 * (type == Q8_0 ? lane % 4 : lane % 2) + i];
  }
  return octet;
}

DEVICE float scale_of(const int type, Octet octet) { return HAS_SCALES(type) ? widen(octet.scale) : 1.f; }

// The integers of a quantised word, a byte each, raised by ZERO so that none is negative.
#define ZERO(type) ((type) == Q8_0 ? 128 : 8)
DEVICE u32 raised_bytes(const int type, u32 word, int lane) {
  return type == Q8_0 ? word ^ 0x8080u : word >> lane % 4 / 2 * 4 & 0x0f0fu;
}

// Converting an integer runs at a fraction of the full rate, so each is dropped into the mantissa of a power of
// two, which is then subtracted: that is exact.
DEVICE void unpack(const int type, Octet octet, int lane, float* x) {
  UNROLL for (int i = 0; i < 4; i++) {
    const u32 word = octet.word[i];
    if (type == BF16) {
      x[2 * i] = float_from_bits(word << 16), x[2 * i + 1] = float_from_bits(word & 0xffff0000u);
    } else if (HAS_SCALES(type)) {
      const u32 bytes = raised_bytes(type, word, lane);
      x[2 * i] = float_from_bits((bytes & 0x00ffu) | 0x4b000000u) - (8388608.f + ZERO(type));
      x[2 * i + 1] = float_from_bits((bytes & 0xff00u) | 0x47000000u) - (32768.f + ZERO(type));
    } else {
      const u32 pair = type == FP8 ? fp8_pair(word << 16 | (word & 0xff) << 8) : word;
      x[2 * i] = widen((u16)pair), x[2 * i + 1] = widen((u16)(pair >> 16));
    }
  }
}
