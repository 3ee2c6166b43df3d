"""The words that WGSL keeps for itself, and the functions that generated WGSL may need."""

from primscript.backend.source.names import identifiers

# Those that C and C++ also keep are in `names.KEYWORDS`.
_WORDS = """
    alias const_assert continuing diagnostic discard enable fn let loop override var NULL Self abstract
    active as asm_fragment async attribute await become binding_array cast coherent column_major common
    compile compile_fragment crate debugger demote demote_to_helper extends external fallthrough filter
    final finally from fxgroup get groupshared highp impl implements import instanceof interface layout lowp
    macro macro_rules match mediump meta mod module move mut nil noinline nointerpolation non_coherent
    noncoherent noperspective null of package packoffset partition pass patch pixelfragment precise
    precision premerge priv pub readonly ref regardless resource self set shared smooth snorm subroutine
    super target trait type unless unorm unsafe unsized use varying wgsl where with writeonly yield array
    atomic f16 f32 f64 i32 i64 u32 u64 vec3 bitcast select extractBits insertBits countOneBits
    countLeadingZeros atomicLoad atomicStore atomicAdd atomicMin atomicMax atomicAnd atomicOr
    atomicCompareExchangeWeak workgroupBarrier storageBarrier storage workgroup blockIdx threadIdx
"""
RESERVED = frozenset(identifiers(_WORDS))
# The constants that give a block's extents, where these are known only at the launch.
BLOCK_OVERRIDES = ("ps_threads_x", "ps_threads_y", "ps_threads_z")

FUNCTIONS = {
    # A constant may not be infinite or NaN, but a function's result may.
    "ps_float": "fn ps_float(bits: u32) -> f32 { return bitcast<f32>(bits); }",
    # Mesa 22 miscompiles an ordering of `i64(x)` against a constant.
    "ps_widen": "fn ps_widen(x: i32) -> i64 { return i64(u64(u32(x)) << 32u) >> 32u; }",
    # `pack2x16float` and its inverse leave rounding, overflow and subnormals to the driver.
    "ps_from_half": """
fn ps_from_half(half: u32) -> f32 {
  let size = half & 0x7fffu;
  var bits = (size << 13u) + select(0x38000000u, 0x70000000u, size >= 0x7c00u);
  if (size < 0x400u) { bits = bitcast<u32>(f32(size) * 0x1p-24f); }
  return bitcast<f32>(bits | ((half & 0x8000u) << 16u));
}""",
    "ps_to_half": """
fn ps_to_half(x: f32) -> u32 {
  let size = bitcast<u32>(x) & 0x7fffffffu;
  var half = (size - 0x38000000u + 0xfffu + ((size >> 13u) & 1u)) >> 13u;
  if (size < 0x38800000u) { half = u32(round(abs(x) * 0x1p24f)); }
  if (size >= 0x47800000u) { half = select(0x7c00u, 0x7e00u, size > 0x7f800000u); }
  return half | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}""",
}
