/* Creates, runs and deletes, and prints the kilobytes that the process has before and after. */
#include "common.h"

static long kilobytes(void) {
  long pages = 0;
  FILE* file = fopen("/proc/self/statm", "r");
  if (fscanf(file, "%*d %ld", &pages) != 1) exit(1);
  fclose(file);
  return pages * 4;
}

static void whole_session(void) {
  TF_Graph* graph = TF_NewGraph();
  TF_Output x = input(graph, "x"), y = binary(graph, "Mul", "y", x, x);
  TF_Session* session = new_session(graph);
  TF_DeleteTensor(compute(session, y, x, scalar(2)));
  OK();
  TF_DeleteSession(session, s);
  TF_DeleteGraph(graph);
}

int main(void) {
  s = TF_NewStatus();
  g = TF_NewGraph();
  TF_Output x = input(g, "x"), y = binary(g, "Add", "y", x, x);
  TF_Session* session = new_session(g);
  TFE_Context* context = new_context();
  for (int round = -20000; round <= 100000; round++) {
    TF_DeleteTensor(compute(session, y, x, scalar(round)));
    TF_DeleteTensor(value_of(execute(with(TFE_NewOp(context, "Neg", s), scalar(round)))));
    if (round % 10 == 0) execute(with(TFE_NewOp(context, "MatMul", s), scalar(round)));
    if (round % 50 == 0) whole_session();
    if (round % 100000 == 0) printf("%ld\n", kilobytes());
  }
  return 0;
}
