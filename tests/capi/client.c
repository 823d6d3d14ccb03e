/* Scenarios whose output has to be the same with either library. The argument chooses one. */
#include "common.h"
#include "tensorflow/c/eager/c_api_experimental.h"

static void loops(void) {
  TF_Output x = input(g, "x"), results[2];
  TF_WhileParams loop = TF_NewWhile(g, OUTPUTS(constant(g, "zero", scalar(0)), x), 2, s);
  OK();
  TF_Output three = constant(loop.cond_graph, "three", scalar(3));
  loop.cond_output = binary(loop.cond_graph, "Less", "goes_on", loop.cond_inputs[0], three);
  TF_Output one = constant(loop.body_graph, "one", scalar(1));
  TF_Output factor = constant(loop.body_graph, "factor", scalar(1.5f));
  loop.body_outputs[0] = binary(loop.body_graph, "Add", "next", loop.body_inputs[0], one);
  loop.body_outputs[1] = binary(loop.body_graph, "Mul", "grown", loop.body_inputs[1], factor);
  loop.name = "loop";
  TF_FinishWhile(&loop, s, results);
  OK();
  TF_Output slopes[2];
  if (getenv("WITH_GRADIENT")) TF_AddGradients(g, results + 1, 1, &x, 1, NULL, s, slopes + 1);
  OK();
  TF_Session* session = new_session(g);
  show(compute(session, results[1], x, scalar(2)));
  if (getenv("WITH_GRADIENT")) show(compute(session, slopes[1], x, scalar(2)));
  TF_WhileParams unfinished = TF_NewWhile(g, &x, 1, s);
  CODE(TF_FinishWhile(&unfinished, s, results));
  TF_WhileParams aborted = TF_NewWhile(g, &x, 1, s);
  TF_AbortWhile(&aborted);
  CODE(TF_NewWhile(g, NULL, 0, s));
}

static TF_Buffer* small_graph_def(void) {
  TF_Graph* graph = TF_NewGraph();
  binary(graph, "Mul", "y", input(graph, "x"), constant(graph, "k", scalar(3)));
  TF_Buffer* graph_def = TF_NewBuffer();
  TF_GraphToGraphDef(graph, graph_def, s);
  TF_DeleteGraph(graph);
  return graph_def;
}

static void imports(void) {
  TF_Buffer* graph_def = small_graph_def();
  TF_ImportGraphDefOptions* options = TF_NewImportGraphDefOptions();
  CODE(TF_GraphImportGraphDef(g, graph_def, options, s));
  CODE(TF_GraphImportGraphDef(g, graph_def, options, s));
  TF_Output x = {TF_GraphOperationByName(g, "x"), 0}, y = {TF_GraphOperationByName(g, "y"), 0};
  TF_ImportGraphDefOptionsSetUniquifyNames(options, 1);
  TF_ImportGraphDefOptionsAddInputMapping(options, "x", 0, y);
  TF_ImportGraphDefOptionsAddInputMapping(options, "absent", 2, y);
  TF_ImportGraphDefOptionsAddControlDependency(options, y.oper);
  TF_ImportGraphDefOptionsAddReturnOutput(options, "y", 0);
  TF_ImportGraphDefOptionsAddReturnOutput(options, "x", 0);
  TF_ImportGraphDefResults* results = TF_GraphImportGraphDefWithResults(g, graph_def, options, s);
  OK();
  int count, *indices;
  const char** names;
  TF_Output* outputs;
  TF_ImportGraphDefResultsMissingUnusedInputMappings(results, &count, &names, &indices);
  printf("%d missing: %s:%d\n", count, names[0], indices[0]);
  TF_ImportGraphDefResultsReturnOutputs(results, &count, &outputs);
  TEXT(TF_OperationName(outputs[0].oper));
  TEXT(TF_OperationName(outputs[1].oper));
  SHOW(TF_OperationNumControlInputs(TF_GraphOperationByName(g, "k_1")));
  SHOW(TF_OperationNumControlInputs(outputs[0].oper));
  show(compute(new_session(g), outputs[0], x, scalar(2)));
  options = TF_NewImportGraphDefOptions();
  TF_ImportGraphDefOptionsSetPrefix(options, "k");
  TF_ImportGraphDefOptionsSetUniquifyPrefix(options, 1);
  TF_ImportGraphDefOptionsSetDefaultDevice(options, "/device:CPU:0");
  TF_ImportGraphDefOptionsAddReturnOperation(options, "y");
  TF_Operation** nodes;
  results = TF_GraphImportGraphDefWithResults(g, graph_def, options, s);
  TF_ImportGraphDefResultsReturnOperations(results, &count, &nodes);
  TEXT(TF_OperationName(nodes[0]));
  TEXT(TF_OperationDevice(nodes[0]));
  TF_Buffer unknown = {"\n\x0c\n\x01z\x12\x07Nothing", 14, NULL};
  CODE(TF_GraphImportGraphDef(g, &unknown, TF_NewImportGraphDefOptions(), s));
  SHOW(TF_GraphOperationByName(g, "z") == NULL);
}

static void edits(void) {
  TF_Output x = input(g, "x"), k = constant(g, "k", scalar(3)), y = binary(g, "Mul", "y", x, k);
  TF_Output later = constant(g, "later", scalar(5));
  CODE(TF_UpdateEdge(g, later, (TF_Input){y.oper, 1}, s));
  CODE(TF_UpdateEdge(g, later, (TF_Input){y.oper, 2}, s));
  TF_AddOperationControlInput(g, y.oper, k.oper);
  TF_Operation* waiting[2];
  SHOW(TF_OperationGetControlOutputs(k.oper, waiting, 2));
  TF_Input consumers[2];
  SHOW(TF_OperationOutputConsumers(later, consumers, 2));
  SHOW(consumers[0].index);
  TF_SetAttr(g, y.oper, "_note", TF_NewBufferFromString("\x18\x07", 2), s);
  int64_t note;
  TF_OperationGetAttrInt(y.oper, "_note", &note, s);
  SHOW(note);
  SHOW(TF_OperationGetNumAttrs(y.oper));
  TF_ClearAttr(g, y.oper, "_note", s);
  SHOW(TF_OperationGetNumAttrs(y.oper));
  TF_Tensor* value;
  SHOW(TF_TryEvaluateConstant(g, y, &value, s));
  SHOW(TF_TryEvaluateConstant(g, binary(g, "Add", "sum", k, later), &value, s));
  show(value);
  TF_Session* session = new_session(g);
  show(compute(session, y, x, floats(2, (float[]){1, 2})));
  CODE(compute(session, y, x, TF_AllocateTensor(TF_INT32, NULL, 0, 4)));
  CODE(compute(session, (TF_Output){y.oper, 3}, x, scalar(1)));
  CODE(TF_GraphGetOpDef(g, "Nothing", TF_NewBuffer(), s));
  TF_ApiDefMap* map = TF_NewApiDefMap(TF_GetAllOpList(), s);
  CODE(TF_ApiDefMapGet(map, "Mul", 3, s));
  CODE(TF_ApiDefMapGet(map, "Nothing", 7, s));
  SHOW(TF_GetRegisteredKernelsForOp("Mul", s)->length > 0);
}

static void partial_runs(void) {
  TF_Output a = input(g, "a"), b = input(g, "b");
  TF_Output square = binary(g, "Mul", "square", a, a), sum = binary(g, "Add", "sum", square, b);
  TF_Session* session = new_session(g);
  const char* handle;
  TF_SessionPRunSetup(session, OUTPUTS(a, b), 2, OUTPUTS(square, sum), 2, NULL, 0, &handle, s);
  TF_Tensor *value = scalar(3), *result;
  TF_SessionPRun(session, handle, &a, &value, 1, &square, &result, 1, NULL, 0, s);
  show(result);
  CODE(TF_SessionPRun(session, handle, &a, &value, 1, &sum, &result, 1, NULL, 0, s));
  TF_SessionPRun(session, handle, &b, &value, 1, &sum, &result, 1, NULL, 0, s);
  show(result);
  TF_DeletePRunHandle(handle);
  TF_DeprecatedSession* old = TF_NewDeprecatedSession(TF_NewSessionOptions(), s);
  TF_Buffer* graph_def = small_graph_def();
  TF_ExtendGraph(old, graph_def->data, graph_def->length, s);
  const char *feed = "x:0", *fetch = "y", *absent = "w:0";
  TF_Run(old, NULL, &feed, &value, 1, &fetch, &result, 1, NULL, 0, NULL, s);
  show(result);
  CODE(TF_Run(old, NULL, &feed, &value, 1, &absent, &result, 1, NULL, 0, NULL, s));
  TF_DeleteDeprecatedSession(old, s);
}

static void timeouts(void) {
  TF_DataType dtype = TF_FLOAT;
  TF_OperationDescription* node = TF_NewOperation(g, "FIFOQueueV2", "queue");
  TF_SetAttrTypeList(node, "component_types", &dtype, 1);
  TF_Output queue = finish(node);
  node = TF_NewOperation(g, "QueueDequeueV2", "take");
  TF_AddInput(node, queue);
  TF_SetAttrTypeList(node, "component_types", &dtype, 1);
  TF_Output taken = finish(node);
  TF_Buffer after_50_ms = {"\x10\x32", 2, NULL};
  TF_Tensor* result;
  CODE(TF_SessionRun(new_session(g), &after_50_ms, 0, 0, 0, &taken, &result, 1, 0, 0, 0, s));
}

static TF_Function* function_of(const char* name, const char* op) {
  TF_Graph* body = TF_NewGraph();
  TF_Output x = input(body, "x"), y = binary(body, op, "y", x, constant(body, "k", scalar(4)));
  TF_Function* function = TF_GraphToFunction(body, name, 0, -1, NULL, 1, &x, 1, &y, 0, 0, 0, s);
  TF_DeleteGraph(body);
  return function;
}

static void functions(void) {
  TFE_Context* context = new_context();
  TF_Function* times = function_of("times", "Mul");
  CODE(TFE_ContextAddFunction(context, times, s));
  CODE(TFE_ContextAddFunction(context, function_of("times", "Add"), s));
  TFE_ContextAddFunction(context, function_of("plus", "Add"), s);
  show(value_of(execute(with(TFE_NewOp(context, "times", s), scalar(2)))));
  CODE(execute(TFE_NewOp(context, "times", s)));
  TFE_Op* branch = with(TFE_NewOp(context, "If", s), scalar(0));
  TFE_TensorHandle* argument = TFE_NewTensorHandle(scalar(2), s);
  TFE_OpAddInputList(branch, &argument, 1, s);
  TF_DataType dtype = TF_FLOAT;
  TFE_OpSetAttrTypeList(branch, "Tout", &dtype, 1);
  TFE_OpSetAttrFunctionName(branch, "then_branch", "times", 5);
  TFE_OpSetAttrFunction(branch, "else_branch", TFE_NewOp(context, "plus", s));
  show(value_of(execute(branch)));
  CODE(TFE_ContextRemoveFunction(context, "plus", s));
  SHOW(TFE_ContextHasFunction(context, "plus"));
  CODE(TFE_ContextRemoveFunction(context, "plus", s));
  TF_GraphCopyFunction(g, times, NULL, s);
  TF_OperationDescription* node = TF_NewOperation(g, "times", "call");
  TF_Output x = input(g, "x");
  TF_AddInput(node, x);
  TF_Output y = finish(node);
  TEXT(TF_OperationOpType(y.oper));
  CODE(TF_GraphToFunction(g, "open", 0, 1, (const TF_Operation*[]){y.oper}, 0, 0, 1, &y, 0, 0, 0, s));
  TFE_ContextAddFunction(context, TF_GraphToFunction(g, "outer", 0, -1, 0, 1, &x, 1, &y, 0, 0, 0, s), s);
  show(value_of(execute(with(TFE_NewOp(context, "outer", s), scalar(5)))));
  TF_Buffer* graph_def = TF_NewBuffer();
  TF_GraphToGraphDef(g, graph_def, s);
  TF_Graph* copy = TF_NewGraph();
  TF_GraphImportGraphDef(copy, graph_def, TF_NewImportGraphDefOptions(), s);
  SHOW(TF_GraphNumFunctions(copy));
  x.oper = TF_GraphOperationByName(copy, "x"), y.oper = TF_GraphOperationByName(copy, "call");
  show(compute(new_session(copy), y, x, scalar(7)));
}

static TF_Tensor* count_of(int64_t value) {
  TF_Tensor* tensor = TF_AllocateTensor(TF_INT64, NULL, 0, sizeof value);
  *(int64_t*)TF_TensorData(tensor) = value;
  return tensor;
}

static TFE_Op* of_counts(TFE_Op* op) {
  TF_DataType dtype = TF_INT64;
  const int64_t* no_dims = NULL;
  TFE_OpSetAttrTypeList(op, "output_types", &dtype, 1);
  TFE_OpSetAttrShapeList(op, "output_shapes", &no_dims, (int[]){0}, 1, s);
  return op;
}

static void raw_ops(void) {
  TFE_Context* context = new_context();
  TFE_Op* op = of_counts(TFE_NewOp(context, "RangeDataset", s));
  TFE_TensorHandle* dataset = execute(with(with(with(op, count_of(5)), count_of(7)), count_of(1)));
  TFE_TensorHandle* iterator = execute(of_counts(TFE_NewOp(context, "AnonymousIteratorV3", s)));
  op = TFE_NewOp(context, "MakeIterator", s);
  TFE_OpAddInput(op, dataset, s);
  TFE_OpAddInput(op, iterator, s);
  CODE(execute(op));
  for (int i = 0; i < 3; i++) {
    TFE_OpAddInput(op = of_counts(TFE_NewOp(context, "IteratorGetNext", s)), iterator, s);
    if (i < 2) show(value_of(execute(op)));
    else CODE(execute(op));
  }
  TFE_TensorHandle* numbers = TFE_NewTensorHandle(floats(2, (float[]){1, 2.5f}), s);
  TFE_OpAddInputList(op = TFE_NewOp(context, "StringFormat", s), &numbers, 1, s);
  TFE_OpSetAttrString(op, "template", "got %s", 6);
  show(value_of(execute(op)));
  TFE_OpSetAttrTensor(op = TFE_NewOp(context, "Const", s), "value", scalar(8), s);
  TFE_OpSetAttrType(op, "dtype", TF_FLOAT);
  show(value_of(execute(op)));
  TFE_OpSetDevice(op = with(TFE_NewOp(context, "Neg", s), scalar(1)), "/device:CPU:7", s);
  CODE(execute(op));
  CODE(TFE_TensorHandleNumDims(NULL, s));
  CODE(TFE_TensorHandleCopyToDevice(numbers, context, "CPU:7", s));
}

static void count_release(void* data, size_t size, void* count) { ++*(int*)count; }

static void ownership(void) {
  static _Alignas(64) float memory[4] = {1, 2, 3, 4};
  int64_t size = 4;
  int released = 0;
  TF_Output x = input(g, "x"), y = binary(g, "Add", "y", x, x);
  TF_OperationDescription* node = TF_NewOperation(g, "Identity", "alias");
  TF_AddInput(node, x);
  TF_Output alias = finish(node);
  TF_Session* session = new_session(g);
  for (int i = 0; i < 3; i++) {
    show(compute(session, y, x, TF_NewTensor(TF_FLOAT, &size, 1, memory, 16, count_release, &released)));
    SHOW(released);
  }
  TF_Tensor* same = compute(session, alias, x, TF_NewTensor(TF_FLOAT, &size, 1, memory, 16, count_release, &released));
  SHOW(TF_TensorData(same) == memory);
  SHOW(released);
  TF_DeleteTensor(same);
  SHOW(released);
  TFE_Op* op = with(TFE_NewOp(new_context(), "MatMul", s), scalar(1));
  CODE(execute(with(op, TF_NewTensor(TF_FLOAT, &size, 1, memory, 16, count_release, &released))));
  SHOW(released);
}

/* The first value of an attribute stands, whether it was set or followed from an input. */
static void repeated_attributes(void) {
  int64_t one = 1;
  TF_Tensor* dims = TF_AllocateTensor(TF_INT64, &one, 1, sizeof one);
  *(int64_t*)TF_TensorData(dims) = 2;
  TFE_Context* context = new_context();
  TFE_Op* op = with(with(TFE_NewOp(context, "Fill", s), dims), scalar(7));
  TFE_OpSetAttrType(op, "index_type", TF_INT32);
  show(value_of(execute(op)));
  op = with(TFE_NewOp(context, "LeakyRelu", s), scalar(-8));
  TFE_OpSetAttrFloat(op, "alpha", 0.5);
  TFE_OpSetAttrFloat(op, "alpha", 0.25);
  show(value_of(execute(op)));
}

static TF_Output read_on(const char* device, const char* name, TF_Output variable) {
  TF_OperationDescription* node = TF_NewOperation(g, "ReadVariableOp", name);
  TF_AddInput(node, variable);
  TF_SetAttrType(node, "dtype", TF_FLOAT);
  TF_SetDevice(node, device);
  return finish(node);
}

static void packed_handles(void) {
  TFE_Context* context = two_cpus();
  TFE_TensorHandle* parts[] = {variable_on(context, CPU(0), 1), variable_on(context, CPU(1), 10)};
  int count = 2;
  TFE_TensorHandle* packed = TFE_CreatePackedTensorHandle(context, parts, &count, s);
  OK();
  SHOW(TFE_TensorHandleDataType(packed));
  SHOW(strstr(TFE_TensorHandleDeviceName(packed, s), "COMPOSITE:0") != NULL);

  TF_OperationDescription* node = TF_NewOperation(g, "Placeholder", "variable");
  TF_SetAttrType(node, "dtype", TF_RESOURCE);
  TF_Output variable = finish(node), second = read_on(CPU(1), "second", variable);
  TF_Output difference = binary(g, "Sub", "difference", second, read_on(CPU(0), "first", variable));
  TF_Function* function =
      TF_GraphToFunction(g, "subtract", 0, -1, NULL, 1, &variable, 1, &difference, NULL, NULL, "", s);
  TFE_ContextAddFunction(context, function, s);
  show(value_of(execute(placed(context, "subtract", "", packed))));
}

int main(int argc, char** argv) {
  s = TF_NewStatus();
  g = TF_NewGraph();
#define SCENARIO(name) if (strcmp(argv[1], #name) == 0) return name(), 0;
  SCENARIO(loops) SCENARIO(imports) SCENARIO(edits) SCENARIO(partial_runs) SCENARIO(timeouts)
  SCENARIO(functions) SCENARIO(raw_ops) SCENARIO(ownership) SCENARIO(repeated_attributes)
  SCENARIO(packed_handles)
  return 2;
}
