#include "Header.h"

#include "qc/Runtime/Runtime.h"

#include <llvm/ADT/StringExtras.h>

namespace qc::cpu {
namespace {

/// @ stands for the model's name, and $ for it in capitals.
constexpr std::string_view opening =
    R"(/* A model compiled by qc, whose code and weights are in lib@. */
#ifndef $_H_
#define $_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

)";

constexpr std::string_view types = R"(
typedef struct @_context @_context;

/* An input or an output. Its elements are dense and row-major. */
typedef struct @_tensor {
  const char *name;
  const char *type; /* "float32", "int8", "int64" and so on */
  int64_t rank;
  int64_t shape[$_MAX_RANK]; /* -1, as is `bytes`, while it depends on a dimension that is not set */
  int64_t bytes;
  /* If it is quantized, real = scale * (code - offset). With several pairs, position p along
     quantization_axis takes pair p / block_size. */
  int64_t pair_count; /* 0 if it is not quantized */
  const float *scales;
  const int32_t *offsets;
  int64_t quantization_axis;
  int64_t block_size;
} @_tensor;
)";

constexpr std::string_view contextFunctions = R"(
/* Threads: 0 uses all cores, and 1 starts no thread. Returns NULL if memory or threads cannot be
   had, or if @_check_processor fails. Contexts share the weights; each has one caller at a time. */
@_context *@_create(int threads);
void @_destroy(@_context *context);

/* Sets a dimension that was compiled with a range. It holds for all later runs. */
int @_set_dim(@_context *context, const char *name, int64_t size);
/* Takes the state back to zeros and empty caches, as after @_create. */
void @_reset(@_context *context);

/* The buffers must not overlap. Returns a status. On the CPU it allocates nothing. */
int @_run(@_context *context, const void *const *inputs, void *const *outputs);

/* Why the context's last run failed, with the node at fault if there is one. Given NULL, it says
   why @_create last failed. */
const char *@_failure(const @_context *context);
)";

constexpr std::string_view otherFunctions = R"(
/* A run on the calling thread, in @_workspace_size() bytes of the caller's memory. It does not
   serve a model with ranged dimensions or state, or one for Vulkan. */
size_t @_workspace_size(void);
int @_run_in(void *workspace, const void *const *inputs, void *const *outputs);

/* With the shape for the context's present dimensions. The context may be NULL. These return NULL
   for an index out of range. */
const @_tensor *@_input(@_context *context, int index);
const @_tensor *@_output(@_context *context, int index);

/* Whether this machine can run the model: its processor, and for Vulkan its device. */
int @_check_processor(void);
/* Which variant of the code this processor runs, such as "avx2". */
const char *@_instructions(void);
const char *@_status_text(int status);
/* The $_ABI_VERSION that the library was made with. */
int @_abi_version(void);

#ifdef __cplusplus
}
#endif

#endif
)";

bool isIdentifierLetter(char letter) { return llvm::isAlnum(letter) || letter == '_'; }

std::string fillIn(std::string_view text, const std::string &name) {
  std::string filled;
  for (char letter : text)
    filled += letter == '@' ? name : letter == '$' ? llvm::StringRef(name).upper() : concat(letter);
  return filled;
}

/// Only an identifier's letters and a shape's digits reach the header, whatever the names hold.
std::string indexMacros(const std::string &role, const std::vector<Port> &ports) {
  std::string text = concat("\n#define $_NUM_", role, "S ", ports.size(), "\n");
  std::vector<std::string> names(ports.size());
  std::ranges::transform(ports, names.begin(), &Port::name);
  std::set<std::string> taken(names.begin(), names.end());
  for (size_t i = 0; i < names.size(); ++i) {
    std::string macro = names[i];
    std::ranges::replace_if(macro, std::not_fn(isIdentifierLetter), '_');
    if (macro != names[i])
      while (!taken.insert(macro).second)
        macro += concat("_", i);
    text += concat("#define $_", role, "_", macro, " ", i, " /* ", ports[i].type.kind(), "[",
                   join(sizesOrUnknown(ports[i].type.shape())), "] */\n");
  }
  return text;
}

} // namespace

bool isIdentifier(std::string_view name) {
  return !name.empty() && !llvm::isDigit(name[0]) && std::ranges::all_of(name, isIdentifierLetter);
}

Extents sizesOrUnknown(const Shape &shape) {
  Extents sizes;
  for (const Dim &dim : shape)
    sizes.push_back(dim.isConstant() ? dim.value() : -1);
  return sizes;
}

std::string writeHeader(const Model &model) {
  constexpr std::array<std::pair<const char *, int>, 14> numbers = {
      {{"ABI_VERSION", abiVersion},
       {"MAX_RANK", limits::maxRank},
       {"OK", QcOk},
       {"NULL_ARGUMENT", QcNullArgument},
       {"UNSUPPORTED_PROCESSOR", QcUnsupportedProcessor},
       {"UNKNOWN_DIM", QcUnknownDim},
       {"DIM_OUT_OF_RANGE", QcDimOutOfRange},
       {"DIM_NOT_SET", QcDimNotSet},
       {"BAD_INPUT", QcBadInput},
       {"NEEDS_CONTEXT", QcNeedsContext},
       {"NO_DEVICE", QcNoDevice},
       {"OUT_OF_MEMORY", QcOutOfMemory},
       {"DEVICE_LOST", QcDeviceLost},
       {"DEVICE_FAILURE", QcDeviceFailure}}};
  std::string text(opening);
  for (auto [macro, number] : numbers)
    text += concat("#define $_", macro, " ", number, "\n");
  // Firmware has no allocator, and needs the size for a static array.
  if (!model.hasContexts())
    text += concat(
        "#define $_WORKSPACE_SIZE ",
        runtime::workspaceBytes(model.contents.arenaBytes, model.contents.variants[0].scratchBytes),
        "\n");
  text += indexMacros("INPUT", model.inputs) + indexMacros("OUTPUT", model.outputs);
  return fillIn(concat(text, types, model.hasContexts() ? contextFunctions : "", otherFunctions),
                model.name);
}

} // namespace qc::cpu
