// What both programs print: the time on the monotonic clock, and the process's memory.
#pragma once

#include <malloc.h>
#include <stdio.h>
#include <time.h>

static void report(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  struct mallinfo2 heap = mallinfo2();
  long peak = 0;
  char line[256];
  FILE *status = fopen("/proc/self/status", "r");
  while (fgets(line, sizeof line, status))
    sscanf(line, "VmHWM: %ld", &peak);
  fclose(status);
  printf("%ld.%09ld %ld %zu\n", now.tv_sec, now.tv_nsec, peak * 1024, heap.uordblks + heap.hblkhd);
}
