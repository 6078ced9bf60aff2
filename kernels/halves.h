// The two 16-bit floats, for a kernel that is compiled for either.

#define F16 0
#define BF16 1

// To and from bf16, or f16 for any other type.
DEVICE u16 to_half(const int type, float x) { return type == BF16 ? (u16)((bits_from_float(x) + 0x8000) >> 16) : narrow(x); }
DEVICE float from_half(const int type, u32 pair, int upper) {
  if (type == BF16) return float_from_bits(upper ? pair & 0xffff0000u : pair << 16);
  return widen((u16)(upper ? pair >> 16 : pair));
}
