/* A device of the type SIM, for TensorFlow and for thinflow. It behaves as an accelerator does:
 * the host cannot read its addresses, and queued work is done only when somebody waits for it. */
#include <pthread.h>
#include <string.h>

#include "tensorflow/c/experimental/stream_executor/stream_executor.h"
#include "tensorflow/c/kernels.h"
#include "tensorflow/c/kernels_experimental.h"

#define CAPACITY (64 << 20)
#define OK(status) TF_SetStatus(status, TF_OK, "")

/* An address of the device is one of the host with a bit that makes it invalid there. */
static void* flipped(const void* address) { return (void*)((uintptr_t)address ^ 1ull << 62); }

typedef struct Work {
  void (*run)(const struct Work*);
  void* to;
  const void *from, *other;
  size_t count, from_step, other_step;
  struct Work* next;
} Work;

/* Each stream has a queue, and nothing but an event makes one keep pace with another. */
struct SP_Stream_st {
  Work *first, **last;
  size_t queued, done;
  SP_Stream next;
};

/* An event has come about once its stream has done so much work. */
struct SP_Event_st {
  SP_Stream stream;
  size_t count;
};

static SP_Stream streams;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void enqueue(SP_Stream stream, Work work) {
  pthread_mutex_lock(&lock);
  *stream->last = memcpy(malloc(sizeof work), &work, sizeof work);
  stream->last = &(*stream->last)->next;
  stream->queued++;
  pthread_mutex_unlock(&lock);
}

static void advance(SP_Stream stream, size_t count) {
  while (stream->done < count) {
    Work* work = stream->first;
    work->run(work);
    if (!(stream->first = work->next)) stream->last = &stream->first;
    stream->done++;
    free(work);
  }
}

static void run_wait(const Work* work) { advance((SP_Stream)work->to, work->count); }

static struct SP_Event_st mark(SP_Stream stream) {
  pthread_mutex_lock(&lock);
  struct SP_Event_st now = {stream, stream->queued};
  pthread_mutex_unlock(&lock);
  return now;
}

static void reach(struct SP_Event_st event) {
  pthread_mutex_lock(&lock);
  if (event.stream) advance(event.stream, event.count);
  pthread_mutex_unlock(&lock);
}

static void finish_work(void) {
  pthread_mutex_lock(&lock);
  for (SP_Stream stream = streams; stream; stream = stream->next) advance(stream, stream->queued);
  pthread_mutex_unlock(&lock);
}

static void run_copy(const Work* work) { memcpy(work->to, work->from, work->count); }

#define ELEMENTWISE(name, operator)                                            \
  static void name(const Work* work) {                                         \
    const float *x = (const float*)work->from, *y = (const float*)work->other; \
    for (size_t i = 0; i < work->count; i++)                                   \
      ((float*)work->to)[i] = x[i * work->from_step] operator y[i * work->other_step]; \
  }
ELEMENTWISE(run_add, +)
ELEMENTWISE(run_multiply, *)

/* The stream executor. */

typedef const SP_Device* Device;
typedef SP_DeviceMemoryBase Memory;

static void allocate(Device device, uint64_t size, int64_t space, Memory* memory) {
  void* start = size <= CAPACITY ? aligned_alloc(256, (size + 255) / 256 * 256) : NULL;
  *memory = (Memory){SP_DEVICE_MEMORY_BASE_STRUCT_SIZE, NULL, start ? flipped(start) : NULL, size};
}

static void deallocate(Device device, Memory* memory) {
  finish_work();
  free(flipped(memory->opaque));
}

static void* allocate_on_host(Device device, uint64_t size) {
  return aligned_alloc(256, (size + 255) / 256 * 256);
}

static void deallocate_on_host(Device device, void* memory) { free(memory); }
static TF_Bool get_statistics(Device device, SP_AllocatorStats* statistics) { return 0; }

static TF_Bool get_usage(Device device, int64_t* available, int64_t* total) {
  *available = *total = CAPACITY;
  return 1;
}

static void create_stream(Device device, SP_Stream* stream, TF_Status* status) {
  pthread_mutex_lock(&lock);
  *stream = (SP_Stream)malloc(sizeof **stream);
  **stream = (struct SP_Stream_st){.last = &(*stream)->first, .next = streams};
  streams = *stream;
  pthread_mutex_unlock(&lock);
}

/* The record stays, since events may still name it. */
static void destroy_stream(Device device, SP_Stream stream) { finish_work(); }
static void get_stream_status(Device device, SP_Stream stream, TF_Status* status) { OK(status); }

static void create_event(Device device, SP_Event* event, TF_Status* status) {
  *event = (SP_Event)calloc(1, sizeof **event);
}

static void destroy_event(Device device, SP_Event event) { free(event); }

static void record_event(Device device, SP_Stream stream, SP_Event event, TF_Status* status) {
  *event = mark(stream);
}

static void wait_for_event(Device device, SP_Stream stream, SP_Event event, TF_Status* status) {
  if (event->stream) enqueue(stream, (Work){run_wait, event->stream, NULL, NULL, event->count});
}

static void order_streams(Device device, SP_Stream later, SP_Stream earlier, TF_Status* status) {
  struct SP_Event_st now = mark(earlier);
  wait_for_event(device, later, &now, status);
}

static void block_for_event(Device device, SP_Event event, TF_Status* status) { reach(*event); }
static void block_for_all(Device device, TF_Status* status) { finish_work(); }

/* Work seems to take a while: only every eighth question finds it done. */
static SE_EventStatus get_event_status(Device device, SP_Event event) {
  static _Atomic unsigned questions;
  if (++questions % 8) return SE_EVENT_PENDING;
  reach(*event);
  return SE_EVENT_COMPLETE;
}

static void create_timer(Device device, SP_Timer* timer, TF_Status* status) { *timer = NULL; }
static void destroy_timer(Device device, SP_Timer timer) {}
static void use_timer(Device device, SP_Stream stream, SP_Timer timer, TF_Status* status) {}
static uint64_t read_timer(SP_Timer timer) { return 0; }

static void copy_out(Device device, SP_Stream stream, void* to, const Memory* from, uint64_t size,
                     TF_Status* status) {
  enqueue(stream, (Work){run_copy, to, flipped(from->opaque), NULL, size});
}

static void copy_in(Device device, SP_Stream stream, Memory* to, const void* from, uint64_t size,
                    TF_Status* status) {
  enqueue(stream, (Work){run_copy, flipped(to->opaque), from, NULL, size});
}

static void copy_within(Device device, SP_Stream stream, Memory* to, const Memory* from,
                        uint64_t size, TF_Status* status) {
  copy_in(device, stream, to, flipped(from->opaque), size, status);
}

static void copy_out_now(Device device, void* to, const Memory* from, uint64_t size,
                         TF_Status* status) {
  finish_work();
  memcpy(to, flipped(from->opaque), size);
}

static void copy_in_now(Device device, Memory* to, const void* from, uint64_t size,
                        TF_Status* status) {
  finish_work();
  memcpy(flipped(to->opaque), from, size);
}

static void fill_bytes(Device device, SP_Stream stream, Memory* to, uint8_t pattern, uint64_t size,
                       TF_Status* status) {
  finish_work();
  memset(flipped(to->opaque), pattern, size);
}

static void fill_words(Device device, SP_Stream stream, Memory* to, uint32_t pattern, uint64_t size,
                       TF_Status* status) {
  finish_work();
  for (uint64_t i = 0; i < size / 4; i++) ((uint32_t*)flipped(to->opaque))[i] = pattern;
}

static void clear(Device device, SP_Stream stream, Memory* to, uint64_t size, TF_Status* status) {
  fill_bytes(device, stream, to, 0, size, status);
}

static TF_Bool call_host(Device device, SP_Stream stream, SE_StatusCallbackFn callback,
                         void* argument) {
  reach(mark(stream));
  TF_Status* status = TF_NewStatus();
  callback(argument, status);
  TF_DeleteStatus(status);
  return 1;
}

/* The platform. */

typedef const SP_Platform* Platform;

static void count_devices(Platform platform, int* count, TF_Status* status) { *count = 2; }

static void create_device(Platform platform, SE_CreateDeviceParams* params, TF_Status* status) {
  params->device->struct_size = SP_DEVICE_STRUCT_SIZE;
  params->device->ordinal = params->ordinal;
  params->device->hardware_name = "Simulated accelerator";
}

static void create_device_functions(Platform platform, SE_CreateDeviceFnsParams* params,
                                    TF_Status* status) {
  params->device_fns->struct_size = SP_DEVICE_FNS_STRUCT_SIZE;
}

static void create_executor(Platform platform, SE_CreateStreamExecutorParams* params,
                            TF_Status* status) {
  *params->stream_executor = (SP_StreamExecutor){
      .struct_size = SP_STREAMEXECUTOR_STRUCT_SIZE,
      .allocate = allocate,
      .deallocate = deallocate,
      .host_memory_allocate = allocate_on_host,
      .host_memory_deallocate = deallocate_on_host,
      .get_allocator_stats = get_statistics,
      .device_memory_usage = get_usage,
      .create_stream = create_stream,
      .destroy_stream = destroy_stream,
      .create_stream_dependency = order_streams,
      .get_stream_status = get_stream_status,
      .create_event = create_event,
      .destroy_event = destroy_event,
      .get_event_status = get_event_status,
      .record_event = record_event,
      .wait_for_event = wait_for_event,
      .create_timer = create_timer,
      .destroy_timer = destroy_timer,
      .start_timer = use_timer,
      .stop_timer = use_timer,
      .memcpy_dtoh = copy_out,
      .memcpy_htod = copy_in,
      .memcpy_dtod = copy_within,
      .sync_memcpy_dtoh = copy_out_now,
      .sync_memcpy_htod = copy_in_now,
      .block_host_for_event = block_for_event,
      .synchronize_all_activity = block_for_all,
      .mem_zero = clear,
      .memset = fill_bytes,
      .memset32 = fill_words,
      .host_callback = call_host,
  };
}

static void create_timer_functions(Platform platform, SP_TimerFns* functions, TF_Status* status) {
  *functions = (SP_TimerFns){SP_TIMER_FNS_STRUCT_SIZE, NULL, read_timer};
}

static void destroy_device(Platform platform, SP_Device* device) {}
static void destroy_device_functions(Platform platform, SP_DeviceFns* functions) {}
static void destroy_executor(Platform platform, SP_StreamExecutor* executor) {}
static void destroy_timer_functions(Platform platform, SP_TimerFns* functions) {}
static void destroy_platform(SP_Platform* platform) {}
static void destroy_platform_functions(SP_PlatformFns* functions) {}

void SE_InitPlugin(SE_PlatformRegistrationParams* params, TF_Status* status) {
  *params->platform = (SP_Platform){.struct_size = SP_PLATFORM_STRUCT_SIZE,
                                    .name = "SIMULATOR",
                                    .type = "SIM",
                                    .use_bfc_allocator = 1,
                                    .force_memory_growth = 1};
  *params->platform_fns = (SP_PlatformFns){.struct_size = SP_PLATFORM_FNS_STRUCT_SIZE,
                                           .get_device_count = count_devices,
                                           .create_device = create_device,
                                           .destroy_device = destroy_device,
                                           .create_device_fns = create_device_functions,
                                           .destroy_device_fns = destroy_device_functions,
                                           .create_stream_executor = create_executor,
                                           .destroy_stream_executor = destroy_executor,
                                           .create_timer_fns = create_timer_functions,
                                           .destroy_timer_fns = destroy_timer_functions};
  params->destroy_platform = destroy_platform;
  params->destroy_platform_fns = destroy_platform_functions;
}

/* Kernels for float32. Every other op runs on the CPU. */

typedef TF_OpKernelContext* Call;

static void* data_of(TF_Tensor* tensor) { return flipped(TF_TensorData(tensor)); }

static void finish_call(Call call, TF_Status* status) {
  if (TF_GetCode(status) != TF_OK) TF_OpKernelContext_Failure(call, status);
  TF_DeleteStatus(status);
}

static void launch(Call call, Work work) {
  TF_Status* status = TF_NewStatus();
  SP_Stream stream = TF_GetStream(call, status);
  if (stream) enqueue(stream, work);
  finish_call(call, status);
}

static void combine(Call call, void (*run)(const Work*), TF_Tensor* to, TF_Tensor* x,
                    TF_Tensor* y) {
  launch(call, (Work){run, data_of(to), data_of(x), data_of(y), (size_t)TF_TensorElementCount(to),
                      TF_NumDims(x) > 0, TF_NumDims(y) > 0});
}

static void compute_elementwise(Call call, void (*run)(const Work*)) {
  TF_Status* status = TF_NewStatus();
  TF_Tensor *x = NULL, *y = NULL, *result = NULL;
  TF_GetInput(call, 0, &x, status);
  if (x) TF_GetInput(call, 1, &y, status);
  if (y) {
    TF_Tensor* larger = TF_NumDims(x) ? x : y;
    int rank = TF_NumDims(larger);
    int64_t dims[rank + 1];
    bool fits = !TF_NumDims(y) || TF_NumDims(y) == rank;
    for (int axis = 0; axis < rank; axis++) {
      dims[axis] = TF_Dim(larger, axis);
      fits = fits && (!TF_NumDims(y) || TF_Dim(y, axis) == dims[axis]);
    }
    size_t size = TF_TensorByteSize(larger);
    if (fits) result = TF_AllocateOutput(call, 0, TF_FLOAT, dims, rank, size, status);
    else TF_SetStatus(status, TF_INVALID_ARGUMENT, "SIM broadcasts only scalars.");
    if (result) combine(call, run, result, x, y);
  }
  TF_DeleteTensor(x), TF_DeleteTensor(y), TF_DeleteTensor(result);
  finish_call(call, status);
}

static void compute_add(void* kernel, Call call) { compute_elementwise(call, run_add); }
static void compute_multiply(void* kernel, Call call) { compute_elementwise(call, run_multiply); }

static void copy_tensor(Call call, TF_Tensor* from, TF_Tensor* to) {
  launch(call, (Work){run_copy, data_of(to), data_of(from), NULL, TF_TensorByteSize(from)});
  TF_DeleteTensor(from), TF_DeleteTensor(to);
}

static void add_in_place(Call call, TF_Tensor* variable, TF_Tensor* change, int kind) {
  combine(call, run_add, variable, variable, change);
  TF_DeleteTensor(variable), TF_DeleteTensor(change);
}

static void compute_assign(void* kernel, Call call) {
  TF_Status* status = TF_NewStatus();
  TF_AssignVariable(call, 0, 1, false, copy_tensor, status);
  finish_call(call, status);
}

static void compute_assign_add(void* kernel, Call call) {
  TF_Status* status = TF_NewStatus();
  TF_AssignUpdateVariable(call, 0, 1, 0, false, copy_tensor, add_in_place, status);
  finish_call(call, status);
}

static void add_kernel(const char* op, void (*compute)(void*, Call), bool takes_variable) {
  TF_Status* status = TF_NewStatus();
  TF_KernelBuilder* builder = TF_NewKernelBuilder(op, "SIM", NULL, compute, NULL);
  TF_KernelBuilder_TypeConstraint(builder, takes_variable ? "dtype" : "T", TF_FLOAT, status);
  if (takes_variable) TF_KernelBuilder_HostMemory(builder, "resource");
  TF_RegisterKernelBuilder(op, builder, status);
  TF_DeleteStatus(status);
}

void TF_InitKernel(void) {
  add_kernel("AddV2", compute_add, false);
  add_kernel("Mul", compute_multiply, false);
  add_kernel("AssignVariableOp", compute_assign, true);
  add_kernel("AssignAddVariableOp", compute_assign_add, true);
}
