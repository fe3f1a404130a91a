// The start of every shader.

// RoundingModeRTE, and SignedZeroInfNanPreserve. The launcher takes out what a device lacks.
spirv_execution_mode(capabilities = [4467], 4462, 32);
spirv_execution_mode(capabilities = [4466], 4461, 32);
#if USES_FLOAT64
spirv_execution_mode(4462, 64);
spirv_execution_mode(4461, 64);
#endif
#if KEEPS_DENORMALS
spirv_execution_mode(capabilities = [4464], 4459, 32);
#endif

layout(local_size_x = THREADS) in;

// As Arguments in VulkanImage.h.
layout(push_constant) uniform Arguments {
  uvec2 arena;
  uvec2 constants;
  uvec2 staging;
  uint firstGroup;
  uint round;
  uint words[24];
} arguments;

// An offset counts 64 bytes.
uvec2 addressOf(uvec2 base, uint offset) {
  uint low = base.x + (offset << 6);
  return uvec2(low, base.y + (offset >> 26) + uint(low < base.x));
}

int groupIndex() { return int(arguments.firstGroup + gl_WorkGroupID.x); }
int threadIndex() { return int(gl_LocalInvocationID.x); }

// For operands that are not negative.
int quotient(int a, int b) { return int(uint(a) / uint(b)); }
int remainder(int a, int b) { return int(uint(a) % uint(b)); }

// Of four signed bytes with four others.
#if HAS_DOT_PRODUCTS
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = 4450)
int packedDot(uint a, uint b, spirv_literal int format);
#define dotBytes(a, b) packedDot(a, b, 0)
#else
ivec4 bytesOf(uint word) { return ivec4(word << 24, word << 16, word << 8, word) >> 24; }
int dotBytes(uint a, uint b) {
  ivec4 products = bytesOf(a) * bytesOf(b);
  return products.x + products.y + products.z + products.w;
}
#endif
