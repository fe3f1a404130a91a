// Runs the compiled model `net` on the raw samples in the file "inputs", and writes the file
// "outputs". It prints the variant that ran. With a system, its argument is a thread count.
#include "net.h"

#include <stdio.h>
#include <stdlib.h>

// Rounds toward zero and flushes denormals. A model must neither take that up nor change it.
#ifdef __aarch64__
#define HOST_MODE (7 << 22)
#define SET_MODE(mode) __builtin_arm_wsr64("fpcr", mode)
#define MODE() __builtin_arm_rsr64("fpcr")
#elif defined(__ARM_FP)
#define HOST_MODE (7 << 22)
#define SET_MODE(mode) __builtin_arm_set_fpscr(mode)
#define MODE() (__builtin_arm_get_fpscr() & HOST_MODE)
#elif defined(__x86_64__)
#define HOST_MODE 0xffc0
#define SET_MODE(mode) __builtin_ia32_ldmxcsr(mode)
#define MODE() __builtin_ia32_stmxcsr()
#else
#define HOST_MODE 0
#define SET_MODE(mode)
#define MODE() 0
#endif

#ifdef NET_WORKSPACE_SIZE
static char workspace[NET_WORKSPACE_SIZE];

static int start(int count, char **arguments) {
  (void)count, (void)arguments;
  return net_workspace_size() == sizeof workspace;
}
static int run(const void *const *inputs, void *const *outputs) {
  return net_run_in(workspace, inputs, outputs);
}
#else
static net_context *context;

static int start(int count, char **arguments) {
  context = count == 2 ? net_create(atoi(arguments[1])) : NULL;
  fputs(net_failure(NULL), stderr);
  return context != NULL;
}
static int run(const void *const *inputs, void *const *outputs) {
  return net_run(context, inputs, outputs);
}
#endif

int main(int count, char **arguments) {
  SET_MODE(HOST_MODE);
  if (!start(count, arguments))
    return 3;
  FILE *from = fopen("inputs", "rb"), *to = fopen("outputs", "wb");
  void *inputs[NET_NUM_INPUTS], *outputs[NET_NUM_OUTPUTS];
  for (int i = 0; i < NET_NUM_INPUTS; ++i)
    inputs[i] = malloc(net_input(NULL, i)->bytes);
  for (int i = 0; i < NET_NUM_OUTPUTS; ++i)
    outputs[i] = malloc(net_output(NULL, i)->bytes);
  while (fread(inputs[0], net_input(NULL, 0)->bytes, 1, from) == 1) {
    for (int i = 1; i < NET_NUM_INPUTS; ++i)
      if (fread(inputs[i], net_input(NULL, i)->bytes, 1, from) != 1)
        return 1;
    if (run((const void *const *)inputs, outputs) != NET_OK || MODE() != HOST_MODE)
      return 1;
    for (int i = 0; i < NET_NUM_OUTPUTS; ++i)
      fwrite(outputs[i], net_output(NULL, i)->bytes, 1, to);
  }
  puts(net_instructions());
  return fclose(to);
}
