/* Times TF_SessionRun. Arguments: none for a tiny graph, or a SavedModel with its input and output
   nodes, which is fed one image of 224 x 224 x 3. docs/c-api.md has the commands. */
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "tensorflow/c/c_api.h"

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

static int by_value(const void* a, const void* b) { return *(double*)a > *(double*)b ? 1 : -1; }

int main(int argc, char** argv) {
  double start = now(), times[21];
  TF_Status* s = TF_NewStatus();
  TF_Graph* graph = TF_NewGraph();
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_Session* session;
  TF_Output x = {0}, y = {0};
  int is_model = argc == 4, calls = is_model ? 10 : 10000;
  if (is_model) {
    session = TF_LoadSessionFromSavedModel(options, 0, argv[1], (const char*[]){"serve"}, 1, graph, 0, s);
    x.oper = TF_GraphOperationByName(graph, argv[2]);
    y.oper = TF_GraphOperationByName(graph, argv[3]);
  } else {
    TF_OperationDescription* node = TF_NewOperation(graph, "Placeholder", "x");
    TF_SetAttrType(node, "dtype", TF_FLOAT);
    x.oper = TF_FinishOperation(node, s);
    node = TF_NewOperation(graph, "Mul", "y");
    TF_AddInput(node, x);
    TF_AddInput(node, x);
    y.oper = TF_FinishOperation(node, s);
    session = TF_NewSession(graph, options, s);
  }
  int64_t dims[] = {1, 224, 224, 3};
  size_t size = sizeof(float) * (is_model ? 224 * 224 * 3 : 1);
  TF_Tensor *value = TF_AllocateTensor(TF_FLOAT, dims, is_model ? 4 : 1, size), *result;
  memset(TF_TensorData(value), 0x3e, size);
  for (int round = -1; round < 21 && !TF_GetCode(s); round++) {
    double before = now();
    for (int call = 0; call < (round < 0 ? 1 : calls); call++) {
      TF_SessionRun(session, 0, &x, &value, 1, &y, &result, 1, 0, 0, 0, s);
      TF_DeleteTensor(result);
    }
    if (round < 0) printf("first result after %.0f ms\n", (now() - start) * 1e3);
    else times[round] = (now() - before) / calls;
  }
  if (TF_GetCode(s)) return fprintf(stderr, "%s\n", TF_Message(s)), 1;
  qsort(times, 21, sizeof *times, by_value);
  printf("one run: %.1f us\n", times[10] * 1e6);
  return 0;
}
