#include "Schedule.h"

#include "Rewrites.h"

namespace qc::vulkan {
namespace {

/// Neighbouring channels of a depthwise convolution then read neighbouring weights.
void putChannelsLast(Program &program, const Kernel &kernel, Contraction::Operand &weights) {
  const Buffer &original = program.buffer(weights.buffer);
  std::optional<int> channel = ContractionAxes(kernel).channel();
  auto moves = [&](const Expr &position) { return position.usesAxis(*channel); };
  if (!original.contents || !channel)
    return;
  auto dim = static_cast<int>(std::ranges::find_if(weights.index, moves) - weights.index.begin());
  weights.buffer = program.addConstant(original.name, *original.contents);
  program.buffer(weights.buffer).layout = Layout::fixed(original.shape, dim);
}

} // namespace

Result<Schedule> scheduleForVulkan(Program &program) {
  fuse(program);
  splitLongReductions(program);
  assignLayouts(program,
                {.hasBorders = false, .needsDepthLast = true, .runAlignment = Product::unitBytes});
  Schedule schedule;
  for (size_t position = 0; position < program.kernels.size(); ++position) {
    Kernel &kernel = program.kernels[position];
    addIntegersAsIntegers(kernel);
    schedule.multiplyAdds.push_back(multiplyAddsOf(kernel));
    auto *contraction = std::get_if<Contraction>(&kernel.form);
    if (contraction && Product::serves(program, kernel)) {
      schedule.products.try_emplace(position, program, kernel);
    } else if (contraction) {
      putChannelsLast(program, kernel, contraction->weights);
      kernel.form = program.asReduction(*contraction);
    }
  }
  std::vector<TileLoop> loops;
  for (const RowChain &chain : formRowChains(program)) {
    loops.push_back(chain.loop);
    schedule.chains.emplace(chain.loop.first, chain);
  }
  schedule.memory = QC_TRY(planMemory(program, &loops));
  return schedule;
}

} // namespace qc::vulkan
