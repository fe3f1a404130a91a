// Usage: PROGRAM THREADS MODEL. Runs a model that has one float input of a fixed shape, on zeros,
// and reports. A MODEL.ort is taken to be optimized already.
#include "report.h"

#include <onnxruntime_c_api.h>
#include <stdlib.h>
#include <string.h>

static const OrtApi *api;

static void check(OrtStatus *status) {
  if (!status)
    return;
  fprintf(stderr, "%s\n", api->GetErrorMessage(status));
  exit(1);
}

static OrtValue *zerosFor(OrtSession *session, OrtAllocator *allocator) {
  OrtTypeInfo *type;
  const OrtTensorTypeAndShapeInfo *tensor;
  int64_t shape[8];
  size_t rank, elements;
  check(api->SessionGetInputTypeInfo(session, 0, &type));
  check(api->CastTypeInfoToTensorInfo(type, &tensor));
  check(api->GetDimensionsCount(tensor, &rank));
  check(api->GetDimensions(tensor, shape, rank));
  check(api->GetTensorShapeElementCount(tensor, &elements));
  OrtValue *value;
  void *data;
  check(api->CreateTensorAsOrtValue(allocator, shape, rank, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
                                    &value));
  check(api->GetTensorMutableData(value, &data));
  memset(data, 0, elements * sizeof(float));
  return value;
}

int main(int count, char **arguments) {
  if (count != 3)
    return 2;
  api = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  OrtEnv *environment;
  OrtSessionOptions *options;
  OrtSession *session;
  OrtAllocator *allocator;
  check(api->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "", &environment));
  check(api->CreateSessionOptions(&options));
  check(api->SetIntraOpNumThreads(options, atoi(arguments[1])));
  if (strcmp(strrchr(arguments[2], '.'), ".ort") == 0)
    check(api->SetSessionGraphOptimizationLevel(options, ORT_DISABLE_ALL));
  check(api->CreateSession(environment, arguments[2], options, &session));
  check(api->GetAllocatorWithDefaultOptions(&allocator));

  char *inputName, *outputName;
  check(api->SessionGetInputName(session, 0, allocator, &inputName));
  check(api->SessionGetOutputName(session, 0, allocator, &outputName));
  const OrtValue *input = zerosFor(session, allocator);
  OrtValue *output = NULL;
  check(api->Run(session, NULL, (const char *const *)&inputName, &input, 1,
                 (const char *const *)&outputName, 1, &output));
  report();
  return 0;
}
