// The text of one shader as it is put together, and the arguments that its launch must give it.
#pragma once

#include "DeviceClass.h"
#include "Magnitudes.h"
#include "Placement.h"
#include "RowChains.h"

namespace qc::vulkan {

/// What the shaders of one plan share.
struct PlanState {
  const Program &program;
  Placement &placement;
  DeviceClass device;
  Magnitudes magnitudes;
};

struct Launch {
  Dim groups;
  Dim rounds = 1;
  std::string algorithm; ///< For reports.
};

class Shader {
public:
  /// Optional parts of the language and of Glsl/.
  enum Part { Int64s, Float64s, Rounding32, Rounding64, Denormals, Matrices };

  struct Use {
    BufferId buffer;
    bool isWritten;
  };

  /// With a chain, each of its kernels is a stage.
  explicit Shader(PlanState &plan, const RowChain *chain = nullptr);

  PlanState &plan() { return plan_; }
  const Program &program() const { return plan_.program; }
  const DeviceClass &device() const { return plan_.device; }

  /// Whether the operation has to keep denormals by itself. If so, what it needs is included.
  bool needsGuard(const Expr &node);
  const RowChain *chain() const { return chain_; }

  /// What `write` adds gets names of its own, and its main() runs after the stages before it.
  void addStage(const std::function<void()> &write);
  /// Defines THREADS. A chain has chosen the number already, and that is returned.
  int64_t useThreads(int64_t wanted);
  void include(Part part) { parts_.insert(part); }
  /// An int for the text: a macro if it is known, and otherwise an argument.
  void define(std::string_view name, const Dim &value);
  void defineText(std::string_view name, std::string_view text);
  /// A variable that holds a value over the named sizes: an int, or if `isWide` an int64_t.
  std::string nameOf(const Expr &size, bool isWide);

  /// Such a buffer is read and written one element at a time.
  bool isInSharedMemory(BufferId id) const { return sharedNames_.contains(id); }
  /// Call it before the first access to the buffer.
  void willWrite(BufferId id);
  /// An lvalue for one unit of `bytes`: a uint8_t, uint16_t, uint, uvec2 or uvec4.
  std::string unit(BufferId id, int64_t bytes, std::string_view position);

  Shader &operator<<(std::string_view text) {
    text_ += text;
    return *this;
  }

  /// These describe the finished shader.
  Result<std::string> source();
  const Exprs &words() const { return words_; }
  const std::vector<Use> &uses() const { return uses_; }
  uint32_t features() const;

private:
  size_t slotOf(BufferId id);
  std::string addWord(const Expr &value);
  std::string extensions() const;
  std::string bufferDeclarations();

  PlanState &plan_;
  const RowChain *chain_;
  int64_t threads_ = 0;
  int stageCount_ = 0;
  std::vector<std::string> stageMacros_;
  std::set<Part> parts_;

  std::string variables_;
  std::string text_;
  std::unordered_map<Expr, std::string> sizeNames_, wideNames_;
  std::map<BufferId, std::string> sharedNames_;
  Exprs words_;
  std::vector<Use> uses_;
  std::set<std::pair<int64_t, bool>> views_; // A unit's bytes, and whether it is written.
};

} // namespace qc::vulkan
