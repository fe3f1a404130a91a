#include "Shader.h"

#include "Glsl.h"
#include "Units.h"

#include <bit>

namespace qc::vulkan {
namespace {

constexpr std::string_view float32Names = R"(#define F32 float
#define U32 uint
#define I32 int
#define P32 23
#define BIAS32 127
#define bitsOf32 floatBitsToUint
#define floatOf32 uintBitsToFloat
)";

constexpr std::string_view float64Names = R"(#define F64 double
#define U64 uint64_t
#define I64 int64_t
#define P64 52
#define BIAS64 1023
#define bitsOf64 doubleBitsToUint64
#define floatOf64 uint64BitsToDouble
)";

std::string roundingFor(int width) {
  std::string text(width == 32 ? float32Names : float64Names);
  for (char letter : glsl::rounding)
    text += letter == '@' ? std::to_string(width) : std::string(1, letter);
  return text;
}

std::string viewName(int64_t bytes, bool isWritten) {
  return concat(isWritten ? "Writable" : "Readable", bytes);
}

} // namespace

Shader::Shader(PlanState &plan, const RowChain *chain) : plan_(plan), chain_(chain) {
  if (!chain)
    return;
  int64_t most = device().has(IsProcessor) ? Reduction::lanes : device().abilities.threads;
  threads_ =
      std::min<int64_t>(std::bit_ceil<uint64_t>(std::max<int64_t>(chain->rowLength / 4, 32)), most);
  for (const auto &[id, offset] : chain->loop.scratchOffsets) {
    const Buffer &row = program().buffer(id);
    sharedNames_.emplace(id, concat("row", sharedNames_.size()));
    variables_ += concat("shared ", sizeOf(row.kind) > 4 ? "uvec2 " : "uint ", sharedNames_[id],
                         "[", std::max<int64_t>(row.layout.size, 1), "];\n");
  }
}

void Shader::addStage(const std::function<void()> &write) {
  for (const char *name : {"main", "compute", "SHARERS", "partials", "placeOf", "identity",
                           "combine", "loadTerms", "finish"})
    defineText(name, concat(name, stageCount_));
  write();
  for (const std::string &name : std::exchange(stageMacros_, {}))
    text_ += concat("#undef ", name, "\n");
  ++stageCount_;
}

int64_t Shader::useThreads(int64_t wanted) { return chain_ ? threads_ : threads_ = wanted; }

bool Shader::needsGuard(const Expr &node) {
  bool isNeeded = !device().has(KeepsDenormals) && plan_.magnitudes.needsGuard(node);
  if (isNeeded)
    include(Denormals);
  return isNeeded;
}

std::string Shader::addWord(const Expr &value) {
  words_.push_back(value);
  return concat("arguments.words[", words_.size() - 1, "]");
}

void Shader::define(std::string_view name, const Dim &value) {
  defineText(name, value.isConstant() ? concat(value.value()) : nameOf(Expr::size(value), false));
}

void Shader::defineText(std::string_view name, std::string_view text) {
  text_ += concat("#define ", name, " ", text, "\n");
  stageMacros_.emplace_back(name);
}

// Users' names stay out of the text.
std::string Shader::nameOf(const Expr &size, bool isWide) {
  auto &names = isWide ? wideNames_ : sizeNames_;
  auto [entry, isNew] = names.try_emplace(size, concat("size", words_.size()));
  if (isNew) {
    std::string low = addWord(size);
    variables_ += isWide ? concat("int64_t ", entry->second, " = int64_t(packUint2x32(uvec2(", low,
                                  ", ", addWord(size >> 32), ")));\n")
                         : concat("int ", entry->second, " = int(", low, ");\n");
  }
  return entry->second;
}

size_t Shader::slotOf(BufferId id) {
  size_t slot = std::ranges::find(uses_, id, &Use::buffer) - uses_.begin();
  if (slot == uses_.size())
    uses_.push_back({id, false});
  return slot;
}

void Shader::willWrite(BufferId id) {
  if (isInSharedMemory(id))
    return;
  size_t slot = slotOf(id);
  uses_[slot].isWritten = true;
}

std::string Shader::unit(BufferId id, int64_t bytes, std::string_view position) {
  if (isInSharedMemory(id))
    return concat(sharedNames_.at(id), "[", position, "]");
  size_t slot = slotOf(id);
  views_.emplace(bytes, uses_[slot].isWritten);
  return concat(viewName(bytes, uses_[slot].isWritten), "(buffer", slot, ").at[", position, "]");
}

uint32_t Shader::features() const {
  return (parts_.contains(Int64s) ? HasInt64 : 0) | (parts_.contains(Float64s) ? HasFloat64 : 0);
}

std::string Shader::extensions() const {
  std::vector<std::string_view> names = {
      "EXT_buffer_reference",    "EXT_buffer_reference_uvec2", "EXT_control_flow_attributes",
      "EXT_shader_8bit_storage", "EXT_shader_16bit_storage",   "EXT_spirv_intrinsics"};
  if (parts_.contains(Int64s))
    names.emplace_back("EXT_shader_explicit_arithmetic_types_int64");
  if (parts_.contains(Matrices))
    names.insert(names.end(), {"KHR_memory_scope_semantics", "KHR_shader_subgroup_basic",
                               "EXT_shader_explicit_arithmetic_types_int8", "NV_cooperative_matrix",
                               "NV_integer_cooperative_matrix"});
  std::string text = parts_.contains(Matrices) ? "#pragma use_vulkan_memory_model\n" : "";
  for (std::string_view name : names)
    text += concat("#extension GL_", name, " : require\n");
  return text;
}

/// Offsets are arguments while there is room, so that layers of one shape share a pipeline.
std::string Shader::bufferDeclarations() {
  constexpr std::array regions = {"arena", "constants", "staging"};
  std::string text;
  for (auto [bytes, isWritten] : views_)
    text += concat("layout(buffer_reference, std430, buffer_reference_align = ", bytes, ") ",
                   isWritten ? "" : "readonly ", "buffer ", viewName(bytes, isWritten), " { ",
                   storedTypeOfUnit(bytes), " at[]; };\n");
  for (size_t slot = 0; slot < uses_.size(); ++slot) {
    Placement::Place place = plan_.placement.placeOf(uses_[slot].buffer);
    int64_t offset = place.offset / bufferAlignment;
    text += concat("uvec2 buffer", slot, " = addressOf(arguments.", regions[place.region], ", ",
                   words_.size() < Arguments::maxWords ? addWord(Expr::index(offset))
                                                       : concat(offset, "u"),
                   ");\n");
  }
  return text;
}

Result<std::string> Shader::source() {
  if (words_.size() > Arguments::maxWords)
    return unsupported("it depends on more free dimensions than a Vulkan shader can be given");
  for (const Use &use : uses_)
    if (const Buffer &buffer = program().buffer(use.buffer); roomOf(buffer) > INT32_MAX)
      return unsupported(quote(buffer.name), " would take ", roomOf(buffer),
                         " bytes, past the Vulkan backend's limit of 2 GiB for a tensor");
  if (parts_.contains(Rounding64))
    include(Int64s);
  std::string text =
      concat("#version 460\n", extensions(), "#define THREADS ", threads_,
             "\n#define USES_FLOAT64 ", parts_.contains(Float64s), "\n#define KEEPS_DENORMALS ",
             device().has(KeepsDenormals), "\n#define HAS_DOT_PRODUCTS ",
             device().has(HasDotProducts), "\n", glsl::common, variables_, bufferDeclarations());
  if (parts_.contains(Rounding32) || parts_.contains(Denormals))
    text += roundingFor(32);
  if (parts_.contains(Rounding64))
    text += roundingFor(64);
  if (parts_.contains(Denormals))
    text += glsl::denormals;
  std::vector<std::string> stages(stageCount_);
  for (int stage = 0; stage < stageCount_; ++stage)
    stages[stage] = concat("  main", stage, "();\n");
  return concat(text, text_,
                chain_ ? concat("void main() {\n", join(stages, "  barrier();\n"), "}\n") : "");
}

} // namespace qc::vulkan
