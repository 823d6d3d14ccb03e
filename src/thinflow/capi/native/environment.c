/* The clocks, threads and temporary names that file system plug-ins ask of their host. */
#include <pthread.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "tensorflow/c/env.h"

uint64_t TF_NowNanos(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

uint64_t TF_NowMicros(void) { return TF_NowNanos() / 1000; }
uint64_t TF_NowSeconds(void) { return TF_NowNanos() / 1000000000; }

/* The file is created, so that nobody else can take its name. The caller frees the name. */
char* TF_GetTempFileName(const char* extension) {
  const char* folder = getenv("TMPDIR");
  char* path;
  int length = asprintf(&path, "%s/thinflow_XXXXXX%s%s", folder && *folder ? folder : "/tmp",
                        *extension ? "." : "", extension);
  if (length < 0) return NULL;
  int file = mkstemps(path, *extension ? __builtin_strlen(extension) + 1 : 0);
  if (file >= 0) return close(file), path;
  free(path);
  return NULL;
}

struct TF_Thread {
  pthread_t id;
  void (*work)(void*);
  void* argument;
};

static void* run_thread(void* started) {
  TF_Thread* thread = started;
  thread->work(thread->argument);
  return NULL;
}

void TF_DefaultThreadOptions(TF_ThreadOptions* options) { *options = (TF_ThreadOptions){0, 0, -1}; }

TF_Thread* TF_StartThread(const TF_ThreadOptions* options, const char* name, void (*work)(void*),
                          void* argument) {
  TF_Thread* thread = malloc(sizeof *thread);
  *thread = (TF_Thread){.work = work, .argument = argument};
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  if (options->stack_size) pthread_attr_setstacksize(&attributes, options->stack_size);
  if (options->guard_size) pthread_attr_setguardsize(&attributes, options->guard_size);
  int failed = pthread_create(&thread->id, &attributes, run_thread, thread);
  pthread_attr_destroy(&attributes);
  if (failed) free(thread);
  return failed ? NULL : thread;
}

void TF_JoinThread(TF_Thread* thread) {
  if (thread) pthread_join(thread->id, NULL);
  free(thread);
}
