// Runs the compiled model `net` on raw samples from standard input, and writes its raw outputs. The
// argument is a thread count.
#include "net.h"

#include <stdio.h>
#include <stdlib.h>

// Rounds toward zero and flushes denormals. A model must neither take it up nor change it.
static const uint64_t hostMode = 7 << 22;

int main(int count, char **arguments) {
  if (count != 2)
    return 2;
  __builtin_arm_wsr64("fpcr", hostMode);
  net_context *net = net_create(atoi(arguments[1]));
  if (!net) {
    fputs(net_status_text(net_check_processor()), stderr);
    return 3;
  }

  void *inputs[NET_NUM_INPUTS], *outputs[NET_NUM_OUTPUTS];
  for (int i = 0; i < NET_NUM_INPUTS; ++i)
    inputs[i] = malloc(net_input(net, i)->bytes);
  for (int i = 0; i < NET_NUM_OUTPUTS; ++i)
    outputs[i] = malloc(net_output(net, i)->bytes);
  while (fread(inputs[0], net_input(net, 0)->bytes, 1, stdin) == 1) {
    for (int i = 1; i < NET_NUM_INPUTS; ++i)
      if (fread(inputs[i], net_input(net, i)->bytes, 1, stdin) != 1)
        return 1;
    if (net_run(net, (const void *const *)inputs, outputs) != NET_OK ||
        __builtin_arm_rsr64("fpcr") != hostMode)
      return 1;
    for (int i = 0; i < NET_NUM_OUTPUTS; ++i)
      fwrite(outputs[i], net_output(net, i)->bytes, 1, stdout);
  }
  net_destroy(net);
  return 0;
}
