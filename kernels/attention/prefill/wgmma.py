"""Hopper's matrix products name every register that they write, so their text is made for each width."""


def products(name: str, columns: int, *, brain: bool, transposed: bool) -> str:
    """d (64 x columns, f32) = a (64 x 16) b, plus d if it `adds`. `b` is a descriptor; `a` is one, or a fragment."""
    count, kind = columns // 2, "bf16" if brain else "f16"
    sums = ", ".join(f'"+f"(d[{i // 4}][{i % 4}])' for i in range(count))

    def registers(first: int, end: int) -> str:
        return "{" + ",".join(f"%{i}" for i in range(first, end)) + "}"

    def overload(parameter: str, operand: str, inputs: str, layouts: str) -> str:
        product = f"wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.{kind}.{kind} {registers(0, count)}"
        text = f"{{.reg .pred p; setp.ne.b32 p,%{count + 1},0; {product},{operand},%{count},p,1,1,{layouts};}}"
        return (
            f"DEVICE void {name}(float (&d)[{columns // 8}][4], {parameter}, u64 b, int adds) {{\n"
            f'  asm volatile("{text}"\n'
            f'               : {sums}\n               : "l"(b), "r"(adds), {inputs});\n}}\n'
        )

    fragment = ", ".join(f'"r"(a[{i}])' for i in range(4))
    held = overload("const u32 (&a)[4]", registers(count + 2, count + 6), fragment, f"{transposed:d}")
    return held + overload("u64 a", f"%{count + 2}", '"l"(a)', f"0,{transposed:d}")
