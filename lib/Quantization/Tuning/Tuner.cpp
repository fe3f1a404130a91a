#include "Tuning/Tuner.h"

#include "GraphWriter.h"

namespace qc {

Tuner::Tuner(const Equalized &equalized, std::span<const Site> sites, const InputModels &inputs,
             const Ranges &ranges, const QuantizeOptions &options)
    : graph_(equalized.graph), inputs_(inputs), ranges_(ranges), options_(options),
      sites_(findSites(graph_, {})), encodings_(sites.size()) {
  for (size_t index = 0; index < sites.size(); ++index) {
    Site &site = sites_[index];
    site.isFixed |= sites[index].isFixed;
    sitesByResult_[site.graph->value(site.node->result()).name] = index;
  }
}

Status Tuner::estimate(const Study &study, bool mayPromote, const Progress &progress) {
  std::unique_ptr<ProductCosts> costs = QC_TRY(ProductCosts::forCpu(options_.cpu));
  LadderFacts facts{options_, *costs, ranges_, mayPromote,
                    rowsOf(graph_, sites_, !options_.states.empty())};
  partCount_ = study.partCount;
  const Sensitivity unknown;
  for (size_t index = 0; index < sites_.size(); ++index) {
    const Site &site = sites_[index];
    std::optional<ProductWeights> weights;
    if (site.hasWeights() && !site.isFixed)
      weights.emplace(*site.graph, *site.node, inputs_.of(index), options_);
    ladders_.push_back(
        site.isFixed ? Ladder{0, {Choice()}}
                     : QC_TRY(ladderOf(site, weights ? &*weights : nullptr,
                                       study.sites.empty() ? unknown : study.sites[index], facts)));
    QC_TRY(reportProgress(progress, "estimating", std::ssize(ladders_), std::ssize(sites_)));
  }
  return {};
}

Result<QuantizedModel> Tuner::write(std::vector<const Choice *> choices,
                                    const QuantizeOptions &options, const Progress &progress) {
  choices_ = std::move(choices);
  progress_ = progress;

  return writeQuantizedGraph(graph_, *this, options);
}

size_t Tuner::indexOf(const Graph &graph, const Node &product) const {
  return sitesByResult_.at(graph.value(product.result()).name);
}

Result<RealRange> Tuner::rangeOf(const Graph &graph, ValueId value, ElemKind storage) const {
  return ranges_.rangeOf(graph.value(value).name, storage);
}

Result<RealRange> Tuner::wholeRangeOf(const Graph &graph, ValueId value) const {
  return ranges_.wholeRangeOf(graph.value(value).name);
}

bool Tuner::knows(const Graph &graph, ValueId value) const {
  return ranges_.knows(graph.value(value).name);
}

ProductRecipe Tuner::productRecipe(const Graph &graph, const Node &product) const {
  const Choice &choice = *choices_[indexOf(graph, product)];
  if (choice.isFloat())
    return {.floatReason = "the outputs' fidelity needs it"};
  return {choice.format.inputBits == 16 ? ElemKind::Int16 : ElemKind::Int8,
          choice.scalesRows,
          {},
          ladders_[indexOf(graph, product)].rowOffset,
          choice.format.weightBits > 8};
}

Result<EncodedWeights> Tuner::encode(const Graph &graph, const Node &product,
                                     const std::optional<Quantization> &input) {
  size_t index = indexOf(graph, product);
  ProductFormat format = choices_[index]->format;
  std::optional<Encoding> &encoding = encodings_[index];
  if (!encoding || encoding->format != format || encoding->input != input)
    encoding = {
        format, input,
        QC_TRY(ProductWeights(graph, product, inputs_.of(index), options_).encode(format, input))};
  QC_TRY(
      reportProgress(progress_, "rounding", static_cast<int64_t>(index) + 1, std::ssize(sites_)));
  return encoding->weights;
}

} // namespace qc
