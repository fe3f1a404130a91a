// Prints the likeliest class of each image. It needs a compiled model, and nothing else of qc.
#include "net.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define STB_IMAGE_IMPLEMENTATION
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#include <stb/stb_image.h>
// Its assertions wrongly reject the triangle filter at ratios such as 4:3.
#define STBIR_ASSERT(condition) ((void)0)
#define STB_IMAGE_RESIZE_IMPLEMENTATION
#include <stb/stb_image_resize.h>

// As --preprocess imagenet does for colour, and --preprocess unit for grey.
static float normalize(unsigned char pixel, int channel, int channels) {
  static const float mean[] = {123.675f, 116.28f, 103.53f},
                     deviation[] = {58.395f, 57.12f, 57.375f};
  return channels == 3 ? (pixel - mean[channel]) / deviation[channel] : pixel / 255.0f;
}

// Fills `planes`, whose shape is [1, channels, height, width]. Returns 0 on failure.
static int readImage(const char *path, const int64_t *shape, float *planes) {
  int channels = shape[1], height = shape[2], width = shape[3], ownWidth, ownHeight;
  unsigned char *own = stbi_load(path, &ownWidth, &ownHeight, NULL, channels);
  unsigned char *pixels = malloc((size_t)channels * height * width);
  int isRead = own && pixels &&
               stbir_resize_uint8_generic(own, ownWidth, ownHeight, 0, pixels, width, height, 0,
                                          channels, STBIR_ALPHA_CHANNEL_NONE, 0, STBIR_EDGE_CLAMP,
                                          STBIR_FILTER_TRIANGLE, STBIR_COLORSPACE_LINEAR, NULL);
  for (int channel = 0; isRead && channel < channels; ++channel)
    for (int position = 0; position < height * width; ++position)
      *planes++ = normalize(pixels[position * channels + channel], channel, channels);
  free(pixels);
  stbi_image_free(own);
  return isRead;
}

static int fail(const char *subject, const char *problem) {
  fprintf(stderr, "%s: %s\n", subject, problem);
  return 1;
}

int main(int count, char **arguments) {
  if (count < 2)
    return fail("usage", "classify IMAGE...");
  const net_tensor *input = net_input(NULL, 0), *output = net_output(NULL, 0);
  if (NET_NUM_INPUTS != 1 || NET_NUM_OUTPUTS != 1 || input->rank != 4 || input->shape[0] != 1 ||
      (input->shape[1] != 1 && input->shape[1] != 3) || strcmp(input->type, "float32") != 0 ||
      strcmp(output->type, "float32") != 0)
    return fail("the model", "it does not take float32[1, C, H, W] to float32 scores");

  net_context *context = net_create(0);
  float *image = malloc(input->bytes), *scores = malloc(output->bytes);
  if (!context || !image || !scores)
    return fail("the model", "it cannot start on this machine");

  for (char **path = arguments + 1; *path; ++path) {
    if (!readImage(*path, input->shape, image))
      return fail(*path, "it cannot be read as a JPEG or PNG image");
    int status = net_run(context, (const void *[]){image}, (void *[]){scores});
    if (status != NET_OK)
      return fail(*path, net_status_text(status));

    size_t best = 0;
    for (size_t index = 1; index < output->bytes / sizeof(float); ++index)
      if (scores[index] > scores[best])
        best = index;
    printf("%s: class %zu (score %.2f)\n", *path, best, scores[best]);
  }

  free(scores);
  free(image);
  net_destroy(context);
  return 0;
}
