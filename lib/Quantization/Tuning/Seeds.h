// The parts of the outputs from which gradients start, each weighed against its own variation.
#pragma once

#include "Energies.h"
#include "qc/Backends/Backend.h"

#include <random>

namespace qc {

class Seeds {
public:
  Seeds() = default;
  /// Takes the parts whose shape a sample alone tells. `graph` outlives this.
  Seeds(const Graph &graph, const std::vector<StatePair> &states);

  /// Of float32 values, each once.
  const std::vector<std::string> &names() const { return names_; }

  /// Learns how much a part varies. Other names are passed over, and different ones may come from
  /// different threads.
  void add(const std::string &name, const TensorView &view);

  /// Random signs for each part, sized so that errors count against its variation.
  std::vector<Tensor> draw(std::span<const Tensor> sample, std::mt19937 &random) const;

private:
  struct Part {
    Type type;
    Energies energies;
    double sampleCount = 0;
  };

  std::vector<Type> givenTypes_;
  std::vector<std::string> names_;
  std::unordered_map<std::string, Part> parts_;
};

} // namespace qc
