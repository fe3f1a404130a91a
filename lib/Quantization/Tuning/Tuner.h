// Writes an equalized graph in the formats that an allocation gives its products.
#pragma once

#include "Tuning/InputModels.h"
#include "Tuning/Ladders.h"

namespace qc {

class Tuner final : private Recipe {
public:
  /// `sites` are those of the graph before it was equalized. The arguments outlive this.
  Tuner(const Equalized &equalized, std::span<const Site> sites, const InputModels &inputs,
        const Ranges &ranges, const QuantizeOptions &options);

  /// Works out each product's choices. `study` may be empty.
  Status estimate(const Study &study, bool mayPromote, const Progress &progress);

  /// See Study.
  size_t partCount() const { return partCount_; }
  /// Whether the model is a transformer that runs a step at a time.
  bool isDecoder() const {
    return !options_.states.empty() && rowsOf(graph_, sites_, true) == Rows::Uneven;
  }
  std::vector<const Choice *> choose(ErrorGoals goals) const { return allocate(ladders_, goals); }

  /// Weights that an earlier call encoded alike are not encoded again.
  Result<QuantizedModel> write(std::vector<const Choice *> choices, const QuantizeOptions &options,
                               const Progress &progress);

private:
  struct Encoding {
    ProductFormat format;
    std::optional<Quantization> input;
    EncodedWeights weights;
  };

  size_t indexOf(const Graph &graph, const Node &product) const;
  Result<RealRange> rangeOf(const Graph &graph, ValueId value, ElemKind storage) const override;
  Result<RealRange> wholeRangeOf(const Graph &graph, ValueId value) const override;
  bool knows(const Graph &graph, ValueId value) const override;
  ProductRecipe productRecipe(const Graph &graph, const Node &product) const override;
  Result<EncodedWeights> encode(const Graph &graph, const Node &product,
                                const std::optional<Quantization> &input) override;

  const Graph &graph_;
  const InputModels &inputs_;
  const Ranges &ranges_;
  const QuantizeOptions &options_;
  std::vector<Site> sites_;
  std::unordered_map<std::string, size_t> sitesByResult_;
  std::vector<Ladder> ladders_;
  std::vector<const Choice *> choices_;
  std::vector<std::optional<Encoding>> encodings_;
  size_t partCount_ = 0;
  Progress progress_;
};

} // namespace qc
