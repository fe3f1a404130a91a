// What the Vulkan backend hands to the launcher: shaders, and the steps that run them. It holds no
// pointers, so the same bytes serve in memory and inside a compiled model.
#pragma once

#include <stdint.h>

namespace qc::vulkan {

template <typename T>
struct List {
  int64_t offset = 0; ///< In bytes, from the start of the image.
  int64_t count = 0;
};

template <typename T>
struct Items {
  const T *first;
  int64_t count;

  const T *begin() const { return first; }
  const T *end() const { return first + count; }
  const T &operator[](int64_t position) const { return first[position]; }
};

enum Feature : uint32_t {
  HasInt64 = 1,
  HasFloat64 = 2,
  HasDotProducts = 4,
  /// Cooperative products of 16x32 by 32x16 signed bytes, in subgroups of 32.
  HasMatrices = 8,
  KeepsDenormals = 16,
  /// It runs shaders on the host's own cores.
  IsProcessor = 32,
};

/// What a device offers, or what a set of shaders needs.
struct Abilities {
  uint32_t features = 0;
  int32_t sharedBytes = 0;
  int32_t threads = 0; ///< In one workgroup.

  bool covers(const Abilities &needs) const {
    return (needs.features & ~features) == 0 && needs.sharedBytes <= sharedBytes &&
           needs.threads <= threads;
  }
};

/// Arithmetic on the named sizes, which the host does. Operands are earlier formulas.
struct Formula {
  enum Op : int64_t {
    Number, ///< The first operand itself.
    Size,   ///< The named size in that slot.
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    Min,
    Max,
    And,
    Or,
    Xor,
    ShiftRight,
    Less,
    LessEqual,
    Equal,
    Select,
  };

  Op op;
  int64_t operands[3];
};
using FormulaId = int64_t;

/// Buffers start at multiples of this many bytes, and shaders get their offsets in this unit.
inline constexpr int64_t bufferAlignment = 64;

/// Every shader's push constants. They fill the 128 bytes that all devices have.
struct Arguments {
  static constexpr int maxWords = 24;

  uint64_t arena;
  uint64_t constants;
  uint64_t staging; ///< Memory that the host sees too.
  uint32_t firstGroup;
  uint32_t round;
  uint32_t words[maxWords];
};

/// Bytes that pass between the arena and the host.
struct Transfer {
  int64_t arenaOffset = 0;
  int64_t stagingOffset = 0;
  FormulaId bytes = 0;
};

struct Step {
  enum Action : int64_t {
    Launch,
    SetSize, ///< Of the slot `target`.
    JumpIf,  ///< To the step `target`.
    FailIf,
    Wait, ///< Until the device has finished, and its checks have been read.
    Show, ///< `shown`, to the watcher.
  };
  static constexpr int64_t noAnswer = -1;

  Action action = Launch;
  /// Whether a launch depends on one that came since the last barrier.
  int64_t needsBarrier = 0;
  int64_t shader = 0;
  List<FormulaId> words;
  FormulaId groups = 0;
  /// Work that one invocation does in order is cut into launches of bounded length.
  FormulaId rounds = 0;

  FormulaId value = 0;
  /// Where in the staging memory a launch has left the value instead. Launches write only what is
  /// not zero, so a failed check stays failed.
  int64_t answer = noAnswer;
  int64_t target = 0;
  List<char> failure;
  Transfer shown;
};

/// A whole program, written for one class of devices.
struct Plan {
  List<char> name;
  Abilities needs;
  List<List<uint32_t>> shaders;
  List<Step> steps;
  int64_t arenaBytes = 0;
  /// The tensors that first need those features, for errors.
  List<char> firstInInt64;
  List<char> firstInFloat64;
};

struct Image {
  List<Plan> plans; ///< The fastest first.
  List<Formula> formulas;
  List<Transfer> inputs;
  List<Transfer> outputs;
  int64_t sizeCount = 0;
  int64_t constantBytes = 0;
  int64_t stagingBytes = 0;

  template <typename T>
  Items<T> operator[](List<T> list) const {
    return {reinterpret_cast<const T *>(reinterpret_cast<const char *>(this) + list.offset),
            list.count};
  }
};

} // namespace qc::vulkan
