// Runs the compiled Fashion-MNIST models `net` and `reference` on raw images from standard input,
// and writes each one's logits in turn. The argument is a thread count, or "workspace".
#include "net.h"
#include "reference.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int count, char **arguments) {
  if (count != 2)
    return 2;
  int ownsWorkspace = strcmp(arguments[1], "workspace") == 0;
  void *workspace = ownsWorkspace ? malloc(net_workspace_size()) : NULL;
  net_context *net = ownsWorkspace ? NULL : net_create(atoi(arguments[1]));
  reference_context *reference = reference_create(1);
  if (!(workspace || net) || !reference)
    return 1;

  float image[28 * 28], logits[2][10];
  const void *inputs[] = {[NET_INPUT_image] = image};
  void *netOutputs[] = {[NET_OUTPUT_logits] = logits[0]};
  void *referenceOutputs[] = {[REFERENCE_OUTPUT_logits] = logits[1]};
  while (fread(image, sizeof image, 1, stdin) == 1) {
    int status = net ? net_run(net, inputs, netOutputs) : net_run_in(workspace, inputs, netOutputs);
    if (status != 0 || reference_run(reference, inputs, referenceOutputs) != 0)
      return 1;
    fwrite(logits, sizeof logits, 1, stdout);
  }
  if (net)
    net_destroy(net);
  reference_destroy(reference);
  free(workspace);
  return 0;
}
