// Prints what a build with no CPU and no Vulkan backend says when it is asked for them.
#include <qc/qc.h>

#include <iostream>

int main() { // NOLINT(bugprone-exception-escape): a result that is not as expected fails the test.
  qc::Builder b;
  b.output("y", b.relu(b.input("x", {2})));
  qc::Graph graph = b.finish().take();
  std::cout << qc::defaultBackend() << " of " << qc::join(qc::backendNames()) << '\n';
  for (const char *backend : {"cpu", "vulkan"})
    std::cout << qc::Runner::create(graph, {backend}).error().message << '\n';
  std::cout << qc::compileLibrary(graph, {}).error().message << '\n';
}
