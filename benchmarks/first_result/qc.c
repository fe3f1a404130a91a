// Usage: PROGRAM THREADS ROUNDS RUNS. Each round makes a context, runs the compiled model `net` on
// zeros that many times, destroys the context and reports. The first result is reported too.
#include "net.h"
#include "report.h"

#include <stdlib.h>

int main(int count, char **arguments) {
  if (count != 4)
    return 2;
  void *inputs[NET_NUM_INPUTS], *outputs[NET_NUM_OUTPUTS];
  for (int i = 0; i < NET_NUM_INPUTS; ++i)
    inputs[i] = calloc(1, net_input(NULL, i)->bytes);
  for (int i = 0; i < NET_NUM_OUTPUTS; ++i)
    outputs[i] = malloc(net_output(NULL, i)->bytes);
  for (int round = 0; round < atoi(arguments[2]); ++round) {
    net_context *context = net_create(atoi(arguments[1]));
    for (int run = 0; run < atoi(arguments[3]); ++run) {
      if (net_run(context, (const void *const *)inputs, outputs) != NET_OK)
        return 1;
      if (round + run == 0)
        report();
    }
    net_destroy(context);
    report();
  }
  return 0;
}
