// Finds the launches that have to wait for earlier ones.
#pragma once

#include "Shader.h"

namespace qc::vulkan {

class Hazards {
public:
  /// Whether the shader needs a barrier before it. Call it for each launch in turn.
  bool add(Shader &shader) {
    // Comparing each launch with very many others would take longer than a barrier does.
    constexpr size_t mostOpen = 1024;
    std::vector<Access> own;
    for (const auto &[id, isWritten] : shader.uses()) {
      Placement::Place place = shader.plan().placement.placeOf(id);
      if (place.region == Placement::Arena)
        own.push_back({id, place.offset, place.offset + place.bytes, isWritten,
                       shader.program().buffer(id).isRewritten()});
    }
    bool depends = std::exchange(isAfterLabel_, false) || open_.size() > mostOpen;
    for (const Access &later : own)
      depends |= std::ranges::any_of(open_, [&](const Access &one) { return one.meets(later); });
    if (depends)
      open_.clear();
    open_.insert(open_.end(), own.begin(), own.end());
    return depends;
  }

  /// What ran before a jump to here is not known.
  void addLabel() { isAfterLabel_ = true; }

private:
  struct Access {
    BufferId buffer;
    int64_t first, end;
    bool isWritten;
    bool isRewritten;

    /// The writers of one temporary, such as the parts of a Concat, write different elements.
    bool meets(const Access &other) const {
      bool areParts = buffer == other.buffer && isWritten && other.isWritten && !isRewritten;
      return first < other.end && other.first < end && (isWritten || other.isWritten) && !areParts;
    }
  };

  std::vector<Access> open_; // Since the last barrier.
  bool isAfterLabel_ = false;
};

} // namespace qc::vulkan
